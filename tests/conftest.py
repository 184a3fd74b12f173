import pytest
from huggingface_hub import hf_hub_download
from hypothesis import settings

from support import office
from support.apis import Provider
from support.chat import Chat
from support.model import Model
from support.programs import require
from support.rig import Rig
from support.sidecar import Sidecar
from toolbridge.config.model import DEFAULT_MODEL

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    """Importing every test file would take as long as the pure tests do."""
    is_test_file = collection_path.match("test_*.py")
    if config.option.markexpr == "pure" and is_test_file and b"mark.pure" not in collection_path.read_bytes():
        return True
    return None


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared_model():
    model = Model()
    yield model
    model.close()


@pytest.fixture
def model(shared_model):
    shared_model.script()
    return shared_model


@pytest.fixture(scope="session")
def upstreams(shared_model):
    return {"main": {"base_url": shared_model.url, "api_key": "provider-key", "max_retries": 0}}


@pytest.fixture(scope="session")
def shared_rig(tmp_path_factory):
    return Rig(tmp_path_factory.mktemp("rig"))


@pytest.fixture
def rig(shared_rig):
    shared_rig.forget()
    return shared_rig


@pytest.fixture(scope="session")
def sidecar(tmp_path_factory, upstreams, shared_rig):
    """One bridge with default settings over the rig, for the tests that need no other."""
    config = {"mcpServers": {"rig": shared_rig.entry}, "upstreams": upstreams}
    with Sidecar(tmp_path_factory.mktemp("sidecar"), config) as running:
        yield running
    assert "Traceback" not in running.log


@pytest.fixture(scope="session")
def shared_provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def provider(shared_provider):
    shared_provider.script()
    return shared_provider


@pytest.fixture(params=["messages", "responses"])
def other_api(request, provider):
    """An `upstreams` section whose API is not chat completions."""
    return {"main": {"base_url": provider.url, "api": request.param, "api_key": "provider-key"}}


@pytest.fixture(scope="session")
def model_files():
    """The default embedding model, by the name of each file on the hub."""
    names = ("config.json", "tokenizer.json", "onnx/model_quantized.onnx")
    try:
        return {name: hf_hub_download(DEFAULT_MODEL, name) for name in names}
    except OSError:
        return require(None, DEFAULT_MODEL)


@pytest.fixture(scope="session")
def office_servers(tmp_path_factory):
    return office.servers(tmp_path_factory.mktemp("office"))


@pytest.fixture(scope="session")
def office_bridge(tmp_path_factory, upstreams, office_servers, model_files):
    """A catalogue that is too large to send whole. It does not learn, so that no test bears on the next."""
    selection = {"learn": False, "multilingual_model": False}
    config = {"mcpServers": office_servers, "upstreams": upstreams, "selection": selection}
    with Sidecar(tmp_path_factory.mktemp("selecting"), config) as running:
        yield running
    assert "Traceback" not in running.log


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def chat(sidecar, model, rig, stream):
    return Chat(sidecar.client, stream=stream)


@pytest.fixture
def start(tmp_path, upstreams):
    """Starts a bridge of the test's own, from servers and other sections of a config."""
    started = []

    def start(servers, *arguments, env=None, key="client-key", wait=True, folder=tmp_path, **sections):
        config = {"mcpServers": servers, "upstreams": upstreams, "selection": {"model": False}} | sections
        started.append(Sidecar(folder, config, *arguments, env=env, key=key, wait=wait))
        started[-1].config = config
        return started[-1]

    yield start
    for running in started:
        running.stop()
        assert "Traceback" not in running.log
