"""However a script passes its calls around before it awaits them, they run once, in order and together."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.script_host import EchoHost

pytestmark = pytest.mark.anyio

MOVES = [
    "jobs = list(jobs)",
    "jobs = [*jobs] + []",
    "jobs = jobs[0:]",
    "jobs = jobs if True else []",
    "jobs = [job for job in jobs]",
    "jobs = [job for _, job in enumerate(jobs)]",
    "jobs = [job for job, _ in zip(jobs, rows)]",
    "pairs = [(1, job) for job in jobs]\njobs = [job for _, job in pairs]",
    "old = jobs\njobs = []\njobs.extend(old)",
    "old = jobs\njobs = []\nfor job in old: jobs += [job]",
    "keyed = {}\nfor n, job in enumerate(jobs): keyed[n] = job\njobs = [job for _, job in keyed.items()]",
]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(moves=st.lists(st.sampled_from(MOVES), max_size=5))
async def test_calls_are_traced_through_containers(run, moves):
    host = EchoHost()
    lines = ["rows = shop__echo(rows=[0, 1, 2])['rows']", "jobs = [shop__echo(i=i) for i in rows]", *moves]
    end = await run("\n".join([*lines, "await asyncio.gather(*jobs)"]), host=host)
    assert (end.error, end.value, host.sizes) == (None, [{"i": 0}, {"i": 1}, {"i": 2}], [1, 3])
