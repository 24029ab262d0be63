import pytest

from tests.web.browser import launched
from tests.web.node import Node


@pytest.fixture(scope="module")
def browser():
    """Not for the session, as other tests need the event loop. Its camera is a fake, and needs permission."""
    with launched("--use-fake-device-for-media-stream") as browser:
        yield browser


@pytest.fixture(scope="session")
def node():
    with Node() as node:
        yield node
