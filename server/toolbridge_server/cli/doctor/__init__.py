"""`toolbridge doctor`: runs the checks, each of which yields a `findings.Finding`, and prints what they found.

`checkup` starts a bridge and checks its config and servers, `upstreams` tries a tool call on each upstream,
and `catalogue` reviews the tools' descriptions and schemas, with `likeness` to find duplicates.
`live` runs whole turns instead, with the tools of `live_server`.
"""

import json
import logging
import sys
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.text import Text

from toolbridge.config import load_config
from toolbridge_server.cli.doctor.checkup import Report, check_up
from toolbridge_server.cli.doctor.findings import Finding
from toolbridge_server.cli.doctor.live import check_live, cost_of
from toolbridge_server.cli.progress import spinner
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.terminal import printable
from toolbridge_server.cli.wording import counted

_MARKS = {"failure": ("✗", "red"), "warning": ("!", "yellow"), "note": ("i", "cyan"), "ok": ("✓", "green")}
_MOST_OF_A_KIND = 10


def command(
    *,
    config: ConfigOption = None,
    model: str | None = None,
    skip_upstreams: bool = False,
    live: bool = False,
    json: bool = False,
) -> int:
    """
    Parameters
    ----------
    model
        The model to try a tool call on. Default: one that the config names, or a small one from each upstream's list.
    skip_upstreams
        Send nothing to the upstreams.
    live
        Instead, try a tool round, the cache, a stream and an image on each upstream, for a few cents each.
    json
        Print JSON, with every finding in full.
    """
    if live and skip_upstreams:
        print(
            "toolbridge: --live asks the upstreams, so it cannot go with --skip-upstreams.", file=sys.stderr
        )
        return 2
    if live:
        return run_command(_live(config, model, as_json=json), logging.CRITICAL)
    return run_command(
        _doctor(config, model, with_upstreams=not skip_upstreams, as_json=json), logging.CRITICAL
    )


async def _live(path: Path | None, model: str | None, *, as_json: bool) -> int:
    config = load_config(path)
    print(cost_of(config), file=sys.stderr if as_json else sys.stdout, end="\n\n", flush=True)
    with spinner("Asking the upstreams"):
        findings = await check_live(config, model)
    return _show({"live": findings}, as_json=as_json)


async def _doctor(path: Path | None, model: str | None, *, with_upstreams: bool, as_json: bool) -> int:
    with spinner("Starting the servers and checking"):
        report = await check_up(path, model, with_upstreams=with_upstreams)
    return _show(report, as_json=as_json)


def _show(report: Report, *, as_json: bool) -> int:
    """Print the report, and give the exit code."""
    findings = [{"section": section} | asdict(each) for section in report for each in report[section]]
    levels = Counter(finding["level"] for finding in findings)
    if as_json:
        print(json.dumps({"ok": not levels["failure"], "findings": findings}, indent=2))
    else:
        _print(report, ", ".join(counted(levels[level], level) for level in ("failure", "warning", "note")))
    return 1 if levels["failure"] else 0


def _print(report: Report, summary: str) -> None:
    console = Console(highlight=False)
    for section, findings in report.items():
        if not findings:
            continue
        console.print(section.capitalize(), style="bold")
        kinds = defaultdict(list)
        for finding in findings:
            kinds[finding.check].append(finding)
        for alike in kinds.values():
            shown = alike[:_MOST_OF_A_KIND] if section == "catalogue" else alike
            for finding in shown:
                _print_finding(console, finding)
            if left := len(alike) - len(shown):
                console.print(f"  … and {left:,} more of this kind, which --json lists.", style="dim")
        console.print()
    console.print(summary, style="bold")


def _print_finding(console: Console, finding: Finding) -> None:
    def paragraph(mark: Text, text: str, style: str = "") -> None:
        # In a pipe each stays on one line, for grep.
        whole = Text(printable(text).replace("\n", " "), style)
        for line in (
            whole.wrap(console, max(console.width - len(mark), 20)) if console.is_terminal else [whole]
        ):
            console.print(mark + line, soft_wrap=True)
            mark = Text(" " * len(mark))

    sign, colour = _MARKS[finding.level]
    paragraph(Text.assemble((f"  {sign} ", colour)), finding.message)
    for line in (finding.detail or "").split("\n") if finding.detail else ():
        paragraph(Text.assemble(("    │ ", "dim")), line, "dim")
    if finding.fix:
        paragraph(Text.assemble(("    → ", colour)), finding.fix)
