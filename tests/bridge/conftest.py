import itertools

import pytest

from support.doors import DOORS, Clients
from support.sidecar import Sidecar


@pytest.fixture(scope="session")
def routes(shared_provider):
    """A model's name starts with its API. Any other name goes to chat completions."""
    entry = {"base_url": shared_provider.url, "api_key": "provider-key", "max_retries": 0}
    return {
        **{api: entry | {"api": api, "models": [f"{api}-*"]} for api in DOORS},
        **{
            f"toolless-{api}": entry
            | {"api": api, "models": [f"toolless-{api}"], "profile": {"native_tools": False}}
            for api in DOORS
        },
        **{
            f"patient-{api}": entry | {"api": api, "models": [f"patient-{api}"], "max_retries": 2}
            for api in DOORS
        },
        "anthropic": entry | {"api": "messages", "models": ["claude-*"]},
        "lenient": entry | {"models": ["lenient"], "profile": {"calls_in_text": True}},
        "others": entry,
    }


@pytest.fixture(scope="session")
def bridge(tmp_path_factory, routes, shared_rig):
    config = {"mcpServers": {"rig": shared_rig.entry}, "upstreams": routes, "selection": {"model": False}}
    with Sidecar(tmp_path_factory.mktemp("providers"), config | {"loop": {"max_rounds": 4}}) as running:
        yield running
    assert "Traceback" not in running.log


@pytest.fixture(scope="session")
def clients(bridge):
    return Clients(bridge.url)


@pytest.fixture(params=DOORS)
def door(request):
    return request.param


@pytest.fixture(params=DOORS, ids=[f"to-{api}" for api in DOORS])
def api(request):
    return request.param


@pytest.fixture
def connect(clients, provider, rig, door, stream):
    """Starts a conversation with a model, through each door, streamed and not."""
    return lambda model, **options: DOORS[door](clients, model, stream=stream, **options)


@pytest.fixture
def talk(connect, provider, api):
    """A conversation over each of the nine pairs, in which the provider must refuse nothing."""
    yield connect(f"{api}-model")
    assert provider.refusals == []


_names = itertools.count()


@pytest.fixture
def new_model():
    """A name of which the bridge has learnt nothing yet."""
    return f"unknown{next(_names)}"
