"""Marks that run a test once for each way in which a gateway's processes can be replaced."""

import pytest

from lab.gateway import Gateway

each_restart = pytest.mark.parametrize(
    "restart",
    [Gateway.restart, Gateway.crash_and_restart, Gateway.replace_relay],
    ids=["stopped", "supervisor killed", "relay killed"],
)
"""The test takes a `restart`, and calls it with the gateway."""
