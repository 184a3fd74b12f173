import pytest
from huggingface_hub import hf_hub_download

from support import office
from support.chat import Chat
from support.programs import require
from support.sidecar import Sidecar
from toolbridge.config.model import DEFAULT_MODEL


@pytest.fixture(scope="session")
def model_files():
    """The default embedding model, by the name of each file on the hub."""
    names = ("config.json", "tokenizer.json", "onnx/model_quantized.onnx")
    try:
        return {name: hf_hub_download(DEFAULT_MODEL, name) for name in names}
    except OSError:
        return require(None, DEFAULT_MODEL)


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    return office.servers(tmp_path_factory.mktemp("office"))


@pytest.fixture(scope="session")
def bridge(tmp_path_factory, upstreams, servers, model_files):
    """Default settings, over a catalogue that is too large to send whole."""
    config = {"mcpServers": servers, "upstreams": upstreams}
    with Sidecar(tmp_path_factory.mktemp("selecting"), config) as running:
        yield running
    assert "Traceback" not in running.log


@pytest.fixture
def chat(bridge, model):
    return Chat(bridge.client)
