"""`toolbridge eval`. The work is imported only when it runs, which keeps `--help` quick."""

from pathlib import Path


def evaluate(file: Path, /, *, config: Path | None = None, json: bool = False) -> int:
    """Measure recall and billed tokens on your own labelled requests. No model is asked and no tool is run.

    Parameters
    ----------
    file
        One JSON object a line: {"request": "What changed?", "gold": ["git__git_status"]}.
        For a conversation, give "messages" in place of "request".
    config
        The config file. Default: toolbridge.json or .toml here, then in your config folder.
    json
        Print JSON.
    """
    from toolbridge_server.commands.eval_report import report
    from toolbridge_server.running import run_command

    return run_command(report(file, config, as_json=json))
