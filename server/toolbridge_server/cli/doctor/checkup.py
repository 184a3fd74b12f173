"""Starts a bridge, and runs every check on it."""

import asyncio
from contextlib import aclosing
from pathlib import Path

from toolbridge.config import Config, load_config
from toolbridge.core.caller import Caller
from toolbridge.core.errors import ConfigError
from toolbridge.engine import Engine
from toolbridge.selection.ranking.models import load_model, open_vector_cache
from toolbridge.upstreams import Router
from toolbridge_server.cli.doctor.catalogue import review
from toolbridge_server.cli.doctor.findings import Finding
from toolbridge_server.cli.doctor.likeness import Embed
from toolbridge_server.cli.doctor.servers import check_servers
from toolbridge_server.cli.doctor.settings import check_file, check_rules, check_store
from toolbridge_server.cli.doctor.upstreams import check_upstreams

Report = dict[str, list[Finding]]
"""By section."""


async def check_up(path: Path | None, model: str | None, *, with_upstreams: bool) -> Report:
    try:
        config = load_config(path)
        async with Engine.running(_for_checking(config)) as engine, aclosing(Router()) as upstreams:
            store, _, (of_upstreams, profiles) = await asyncio.gather(
                check_store(engine.store),
                engine.pool.wait_settled(),
                check_upstreams(engine, upstreams, model, may_ask=with_upstreams),
            )
            report = {
                "config": [*check_file(config), store, *check_rules(engine)],
                "servers": list(check_servers(engine)),
                "upstreams": of_upstreams,
            }
            tools = engine.toolbox(Caller()).tools
    except ConfigError as error:
        fix = "Correct the config, and run this again for the other checks."
        return {"config": [Finding("failure", "config", str(error), fix)]}
    embed, of_model = _load_ranking_model(config) if len(tools) > 1 else (None, [])
    return report | {"catalogue": [*of_model, *review(tools, config, profiles, embed)]}


def _for_checking(config: Config) -> Config:
    """With every server started now, and no time spent on embedding tools that nothing will rank."""
    servers = {name: entry.model_copy(update={"lazy": False}) for name, entry in config.servers.items()}
    selection = config.selection.model_copy(update={"model": False})
    return config.model_copy(update={"servers": servers, "selection": selection})


def _load_ranking_model(config: Config) -> tuple[Embed | None, list[Finding]]:
    source = config.selection.model
    # The bundled servers are no reason to download a model.
    if not source or not config.path:
        return None, []
    try:
        encoder, cache = load_model(source), open_vector_cache()
    except Exception as error:
        message = f"The ranking model {source} could not be loaded, so tools are ranked by words alone."
        fix = "Let this machine reach huggingface.co once, or set selection.model to a folder that holds the model."
        return None, [Finding("warning", "ranking_model", message, fix, detail=str(error).partition("\n")[0])]
    loads = Finding("ok", "ranking_model", f"The ranking model {source} loads.")
    return lambda texts: cache.embed(encoder, texts).astype("float32"), [loads]
