"""What the model is told of a script, beside what it printed. No I/O."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from toolbridge.core.json import to_text
from toolbridge.execution.outlines import shape_of
from toolbridge.execution.results import parsed
from toolbridge.execution.scripts.journal import Step
from toolbridge.sandbox import ScriptEnd

_MOST_LISTED = 20
_MOST_FAILURES = 5
_MOST_SHAPES = 8
_SHAPE_BYTES = 500
_QUOTED = 200


def output_of(end: ScriptEnd) -> str:
    """What a script printed, and then the value of its last expression."""
    if end.value is None:
        return end.printed
    gap = "\n" if end.printed and not end.printed.endswith("\n") else ""
    return f"{end.printed}{gap}{end.value if isinstance(end.value, str) else to_text(end.value)}"


def account(steps: Sequence[Step], *, is_complete: bool) -> list[str]:
    """A line each for the writes, the failures and the partial results.

    A script that did not get to its end will be mended and sent again, so its writes are told one by one.
    """
    writes = [step for step in steps if step.is_write and step.result.ran]
    done = [step for step in writes if not step.result.is_error]
    unknown = [step for step in writes if step.result.outcome_unknown]
    failed = [
        step for step in steps if step.result.is_error and not (step.is_write and step.result.outcome_unknown)
    ]
    lines = []
    if done and is_complete:
        lines.append(f"Writes that ran: {_counted(done)}.")
    elif done:
        lines.append(f"Writes that ran, which must not be repeated: {_counted(done)}.{_listed(done)}")
    elif not is_complete and not writes:
        lines.append("No write ran.")
    if unknown:
        lines.append(f"Writes that may or may not have taken effect: {_counted(unknown)}.{_listed(unknown)}")
    if failed:
        lines.append(f"Calls that failed: {_counted(failed)}.{_reasons(failed)}")
    if cuts := _cuts(steps):
        lines.append(f"Results that said they were truncated, so totals may be partial: {'; '.join(cuts)}")
    return lines


def shapes(steps: Sequence[Step], value_in: Callable[[str], Any]) -> list[str]:
    """The outline of each tool's latest result. Most errors are a wrong guess at one."""
    latest = {step.asked.tool: step for step in steps if not step.result.is_error}
    lines = [f"  {name}: {_shape(value_in(step.slot))}" for name, step in [*latest.items()][-_MOST_SHAPES:]]
    return ["Results so far:", *lines] if lines else []


def _shape(value: Any) -> str:
    match value:
        case str():
            return _text_shape(value)
        case {"result": str(text)} if len(value) == 1:
            return f"{{result: {_text_shape(text)}}}"
    return shape_of(value, _SHAPE_BYTES)


def _text_shape(text: str) -> str:
    if isinstance(data := parsed(text), dict | list):
        return f"str, of which json.loads makes {shape_of(data, _SHAPE_BYTES)}"
    return f"str of {len(text)} characters, starting {to_text(text[:_QUOTED])}"


def _counted(steps: Sequence[Step]) -> str:
    counts = Counter(step.asked.tool for step in steps)
    return ", ".join(name if count == 1 else f"{name} ({count} calls)" for name, count in counts.items())


def _listed(steps: Sequence[Step]) -> str:
    lines = [f"\n  {step.asked.tool} {step.asked.arguments}" for step in steps]
    if len(lines) > _MOST_LISTED:
        # The last ones show where to go on from.
        half = _MOST_LISTED // 2
        lines[half:-half] = [f"\n  … {len(lines) - _MOST_LISTED} more"]
    return "".join(lines)


def _reasons(failed: Sequence[Step]) -> str:
    return "".join(
        f"\n  {step.asked.tool} {step.asked.arguments}: {step.result.text[:_QUOTED]}"
        for step in failed[:_MOST_FAILURES]
    )


def _cuts(steps: Sequence[Step]) -> list[str]:
    """A page that names a next one counts only if it is the last that was fetched of its query."""
    queries: dict[str, str | None] = {}
    last_pages: dict[tuple[str, str | None], str] = {}
    for step in steps:
        if not step.result.is_error:
            tool = step.asked.tool
            queries[tool] = step.asked.query or queries.get(tool)
            last_pages[tool, queries[tool]] = step.slot
    last = set(last_pages.values())
    cuts = {
        step.asked.tool: step.cut.said
        for step in steps
        if step.cut and (not step.cut.is_page or step.slot in last)
    }
    return [f"{tool} ({said})" for tool, said in cuts.items()]
