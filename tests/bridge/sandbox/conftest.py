import textwrap

import pytest

from support.script_host import EchoHost
from toolbridge.sandbox import Limits, Sandbox


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def sandbox(anyio_backend):
    sandbox = Sandbox()
    yield sandbox
    await sandbox.close()


@pytest.fixture
def host():
    return EchoHost()


@pytest.fixture
def run(sandbox, host):
    async def run(code, *, host=host, seed="seed", names=("shop__echo", "my-crm__add.note"), **limits):
        return await sandbox.run(textwrap.dedent(code).lstrip("\n"), names, host, Limits(**limits), seed=seed)

    return run
