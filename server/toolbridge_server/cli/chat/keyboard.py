"""What the user types, read without stopping the event loop, on which the servers depend."""

from typing import Any

from prompt_toolkit import PromptSession, print_formatted_text
from prompt_toolkit.formatted_text import FormattedText
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output

from toolbridge.execution.approvals import ALWAYS, ONCE, REFUSED, Verdict, spell_call
from toolbridge.execution.planning import ValidatedCall
from toolbridge_server.cli.terminal import discard_typed_keys

_VERDICTS = {"y": ONCE, "yes": ONCE, "a": ALWAYS, "always": ALWAYS}


class Keyboard:
    """Needs standard output or standard error to be a terminal. Standard input may be a pipe."""

    def __init__(self) -> None:
        self._input = create_input(always_prefer_tty=True)
        self._output = create_output(always_prefer_tty=True)
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        self._messages = self._session(key_bindings=keys)

    async def message(self) -> str | None:
        """The next message, or None if the user has left. Ctrl-C drops a draft, and leaves if there is none."""
        try:
            return await self._messages.prompt_async(_bold("\n> ", "ansicyan"), handle_sigint=False)
        except KeyboardInterrupt:
            return "" if self._messages.default_buffer.text else None
        except EOFError:
            return None

    async def verdict(self, asked: ValidatedCall) -> Verdict | None:
        """The answer to a call that needs approval, or None if the user wants the turn stopped."""
        clear_typeahead(self._input)
        discard_typed_keys(self._input.fileno())
        call = spell_call(asked.tool.name, asked.arguments)
        heading = _bold("This call needs your approval:\n", "ansiyellow")
        print_formatted_text(FormattedText([*heading, ("", f"  {call}")]), output=self._output)
        question = _bold("Run it? [y]es, [a]lways for this tool, [N]o: ", "ansiyellow")
        try:
            answer = await self._session().prompt_async(question, handle_sigint=False)
        except (KeyboardInterrupt, EOFError):
            return None
        return _VERDICTS.get(answer.strip().lower(), REFUSED)

    def _session(self, **options: Any) -> PromptSession[str]:
        return PromptSession(input=self._input, output=self._output, **options)


def _bold(text: str, colour: str) -> FormattedText:
    return FormattedText([(f"bold {colour}", text)])
