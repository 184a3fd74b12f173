"""`toolbridge chat`: a `conversation`, shown on a `screen` and typed at a `keyboard`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from toolbridge.config import Config, load_config
from toolbridge.core.errors import BridgeError, ConfigError
from toolbridge.engine import Engine
from toolbridge.upstreams import Router
from toolbridge_server.cli.asking import is_set_up, listed_models, named_models
from toolbridge_server.cli.chat.conversation import Conversation
from toolbridge_server.cli.chat.screen import Screen
from toolbridge_server.cli.progress import following
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.wording import counted

if TYPE_CHECKING:
    from toolbridge_server.cli.chat.keyboard import Keyboard

_HELP = """\
/tools        list the tools
/model NAME   go on with another model
/new          start a new conversation
/exit         leave, as Ctrl-D does
Ctrl-C stops a reply. Alt-Enter starts a new line."""


def command(
    prompt: str | None = None,
    /,
    *,
    config: ConfigOption = None,
    model: Annotated[str | None, Parameter(alias="-m", env_var="TOOLBRIDGE_MODEL")] = None,
    system: str | None = None,
    tools: str | None = None,
    yes: bool = False,
) -> int:
    """
    Parameters
    ----------
    prompt
        Answer this and leave. Text that is piped in is added to it. With neither, a conversation starts.
    model
        Default: the first that the config names, or else a small one from the upstream's list.
    system
        A system prompt.
    tools
        Narrow the tools: none, read-only, or patterns with commas between them.
    yes
        Approve every call that needs approval.
    """
    return run_command(_chat(prompt, config, model, system, tools, yes=yes), polls_terminal=True)


async def _chat(
    prompt: str | None,
    path: Path | None,
    model: str | None,
    system: str | None,
    tools: str | None,
    *,
    yes: bool,
) -> int:
    config = load_config(path)
    if not is_set_up(config):
        raise ConfigError(
            "there is no model to talk to; set OPENAI_API_KEY or ANTHROPIC_API_KEY, or OPENAI_BASE_URL "
            'for a local model, or add "upstreams" to the config'
        )
    piped = "" if sys.stdin.isatty() else sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    text = "\n\n".join(filter(str.strip, (prompt or "", piped)))
    keyboard = _keyboard()
    if not text and not (prompt is None and keyboard and sys.stdin.isatty()):
        raise ConfigError("there is nothing to ask; give a prompt, pipe one in, or run this in a terminal")
    async with Engine.running(config) as engine:
        with closing(Screen()) as screen:
            engine.telemetry.watch(screen)
            screen.wait("starting the servers")
            chosen = model or await _default_model(engine.upstreams, config)
            with following(engine.selector, screen.wait):
                await engine.wait_ready()
            conversation = Conversation(
                engine,
                screen,
                keyboard,
                model=chosen,
                system=system,
                tools=tools,
                approves_all=yes,
            )
            if keyboard and not text:
                return await _converse(engine, conversation, screen, keyboard)
            if not model:
                screen.note(f"Asking {chosen}. --model names another.")
            return await conversation.say(text)


def _keyboard() -> "Keyboard | None":
    if not (sys.stdout.isatty() or sys.stderr.isatty()):
        return None
    from toolbridge_server.cli.chat.keyboard import Keyboard

    return Keyboard()


async def _default_model(upstreams: Router, config: Config) -> str:
    try:
        models = named_models(config) or await listed_models(upstreams, config)
    except BridgeError as error:
        if error.status not in (404, 405):
            raise
        raise ConfigError(f"name a model with --model; the upstream did not list its own: {error}") from None
    if not models:
        raise ConfigError("name a model with --model; the upstream lists none for chat")
    return models[0]


async def _converse(engine: Engine, conversation: Conversation, screen: Screen, keyboard: "Keyboard") -> int:
    toolbox = engine.toolbox(conversation.caller)
    screen.note(
        f"{conversation.model} with {counted(len(toolbox.tools), 'tool')}. "
        "/help lists the commands; Ctrl-D leaves."
    )
    while (text := await keyboard.message()) is not None:
        match text.split():
            case []:
                pass
            case ["/exit" | "/quit"]:
                break
            case ["/new"]:
                conversation.start_afresh()
                screen.note("This is a new conversation.")
            case ["/tools"]:
                screen.note("  ".join(toolbox.tools) or "There are no tools.")
            case ["/model", *name] if len(name) <= 1:
                conversation.model = name[0] if name else conversation.model
                screen.note(f"The model is {conversation.model}.")
            case [word] if word.startswith("/") and word[1:].isalpha():
                screen.note(_HELP)
            case _:
                await conversation.say(text)
    return 0
