"""Asking a model from a command. It takes the sidecar's own path, so every upstream and profile works alike."""

import re

from toolbridge.config import Config
from toolbridge.core.caller import Caller
from toolbridge.core.json import Json
from toolbridge.core.patterns import is_pattern
from toolbridge.dialects.chat import CHAT
from toolbridge.engine import Engine
from toolbridge.execution.approvals import Approver, Grants
from toolbridge.loop.stream import Output
from toolbridge.upstreams import Router

_is_not_for_chat = re.compile(
    r"embed|rerank|whisper|tts|transcri|audio|realtime|image|dall-e|sora|moderation|guard|-search|davinci|babbage",
    re.IGNORECASE,
).search
_is_cheap = re.compile(r"\b(mini|nano|flash|haiku|small|lite)\b", re.IGNORECASE).search


async def ask(
    engine: Engine,
    body: Json,
    caller: Caller,
    output: Output,
    approver: Approver | None = None,
    grants: Grants | None = None,
) -> Json:
    """Run one turn of a chat-completions request, and give the reply's choice."""
    # A terminal shows calls in its own way.
    turn = await engine.open_turn(
        CHAT.read_request(body), caller.with_options(show="none"), output, approver, grants=grants
    )
    await turn.run()
    choice: Json = turn.body()["choices"][0]
    return choice


def named_models(config: Config) -> list[str]:
    """The models that the config names in full."""
    return [name for entry in config.upstreams.values() for name in entry.models if not is_pattern(name)]


async def listed_models(upstreams: Router, config: Config) -> list[str]:
    """The upstreams' chat models, for a user who named none. A guess must not be dear: small and new come first."""

    def preference(model: Json) -> tuple[bool, float]:
        created = model.get("created")
        return not _is_cheap(model["id"]), -created if isinstance(created, int | float) else 0

    listed = (await upstreams.models(config, Caller()))["data"]
    usable = [each for each in listed if isinstance(each.get("id"), str) and not _is_not_for_chat(each["id"])]
    return [model["id"] for model in sorted(usable, key=preference)]


def is_set_up(config: Config) -> bool:
    """Whether the config or the environment says anything of an upstream."""
    return any(entry.model_fields_set for entry in config.upstreams.values())
