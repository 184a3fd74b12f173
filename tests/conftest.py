import pytest
from hypothesis import settings

from support.chat import Chat
from support.model import Model
from support.rig import Rig
from support.sidecar import Sidecar

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
