import pytest

from support.chat import Chat


@pytest.fixture
def chat(office_bridge, model):
    return Chat(office_bridge.client)
