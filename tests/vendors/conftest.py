"""The wire tests' network, with real third-party servers and clients to put on it."""

import os
from pathlib import Path

import pytest

from wire.conftest import (  # noqa: F401 - pytest finds fixtures by name
    _isolated,
    api,
    audit,
    cleanup,
    desk,
    folder,
    gateway,
    guest,
    guest_protocol,
    issuer,
    names,
    network,
    origin,
    origin_protocol,
    plug_in,
    probe,
    root,
    sibling,
    tenant,
    two_workers,
)

_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("POSTERN_CACHE") or _USER_CACHE / "postern") / "vendors"


@pytest.fixture(scope="session")
def programs():
    """The folder that holds `vault`, `weed`, `aws`, and a `python` that has boto3."""
    assert (CACHE / "conda.done").exists(), "run tests/vendors/provision first"
    return CACHE / "conda/bin"
