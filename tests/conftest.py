"""Keeps the suite the same in every process, and on a busy machine."""

import socket

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("steady", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("steady")


def pytest_make_parametrize_id(val, argname):
    """Bytes can hold a timestamp, as gzip's do, and xdist refuses to run if its workers collect different ids."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture
def dead_port():
    """Refuses connections until this test listens on it. It stays bound, so that no other test is given it."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
