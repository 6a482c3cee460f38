import pytest

from exporters.delivery import retry
from exporters.notify import destination, notifier
from tests.reach.rig import listening


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def inbox():
    async with listening() as inbox:
        yield inbox


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(destination, "SETTLE", 0.02)
    monkeypatch.setattr(destination, "GAP", 0.005)
    monkeypatch.setattr(retry, "FIRST_BACKOFF", 0.005)
    monkeypatch.setattr(retry, "MAX_BACKOFF", 0.02)
    monkeypatch.setattr(notifier, "REVIEW_EVERY", 0.03)
