"""The benchmark's arithmetic, and that it gives no figure for work done wrongly."""

import os
from contextlib import ExitStack
from dataclasses import replace
from xml.etree import ElementTree as ET

import pytest

from bench import chart, loads, report
from bench.peers import haproxy
from bench.report import Result
from bench.site import Site
from lab.message import H2


def result(target=0.75, **figures):
    return Result("load", "Title", "unit", target, figures)


def test_best_peer_gives_the_worst_median_ratio_and_is_never_the_floor():
    row = result(postern=[1, 1, 1], floor=[1, 1, 1], lucky=[2, 9, 9], steady=[4, 4, 4])

    assert row.best_peer == "steady"
    assert result(postern=[1, 5, 9], least=[9, 4, 4], ahead=[0.5, 4.5, 6]).best_peer == "ahead"


def test_ratios_are_taken_within_each_round():
    row = result(postern=[1, 8, 9], peer=[2, 4, 18])

    assert row.ratios("peer") == [0.5, 2, 0.5]
    assert row.as_json()["ratio"] == 0.5  # the ratio of the medians is 2


@pytest.mark.parametrize(("ours", "verdict"), [(75, "met"), (76, "MISSED")])
def test_verdict_is_against_the_target(ours, verdict):
    row = result(postern=[ours], peer=[100])

    assert f"at most 0.75: {verdict}" in report.details(row)
    assert f"at most 0.75: {verdict}" in report.table([row])


def test_there_is_no_verdict_without_a_peer():
    row = replace(result(postern=[2], floor=[1]), unable=["squid"])

    assert row.met is None
    assert "cannot do this row" in report.details(row)
    assert "at most" not in report.table([row])


def test_chart_shows_each_program_by_its_best_variant():
    row = result(**{"postern": [1], "haproxy-16k": [6], "haproxy-256k": [3], "nginx-4k": [2]})

    labels = list(ET.fromstring(chart.draw([row])).itertext())  # noqa: S314

    assert [label for label in labels if label[0].isdigit()] == ["0.50", "1.50", "1.00"]


def test_missing_credential_or_wrong_reply_fails_a_measurement(folder):
    with ExitStack() as stack:
        site = Site(stack, folder / "site", H2)
        relay = replace(haproxy.start_relay(stack, site, min(os.sched_getaffinity(0))), slowness=64)
        assert loads.keep_alive(relay).keys() == {"µs per request"}

        for load in (loads.keep_alive, loads.http2, loads.handshake, loads.download, loads.upload):
            with pytest.raises(AssertionError, match="401"):
                load(replace(relay, guest_headers=()))

        # The origin holds the old file open, and goes on serving it.
        _, file = site.publish(loads.KIB)
        file.unlink()
        for load in (loads.keep_alive, loads.handshake):
            with pytest.raises(AssertionError, match="the reply was altered"):
                load(relay)
