"""Rewrites the generated parts of docs/ from the config's models and the commands. A test fails if they are stale.

.venv/bin/python scripts/references.py
"""

import re
from pathlib import Path
from typing import get_args, get_origin

from docstring_parser import parse_from_object
from pydantic import BaseModel
from pydantic_core import to_json

from toolbridge.config import Config
from toolbridge_server.cli.main import command_line
from toolbridge_tools.cli import app as tool_commands

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- The rest of this page is written by scripts/references.py. -->\n"
_NOT_IN_FILES = ("path", "broken_servers")


def section_in(annotation):
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_in, get_args(annotation))), None)


def default_of(field):
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    return "" if default in (None, (), {}) else f"`{to_json(default).decode()}`"


def tables(model, shown, place=""):
    """One for `model`, and one for each section inside it that is not among those `shown` so far."""
    if model in shown:
        return []
    shown.add(model)
    bases = [base for base in reversed(model.__mro__) if base.__module__ == model.__module__]
    about = {each.arg_name: each.description for base in bases for each in parse_from_object(base).params}
    rows, inner = [], []
    for name, field in model.model_fields.items():
        if model is Config and name in _NOT_IN_FILES:
            continue
        section = section_in(field.annotation)
        if section:
            key = "mcpServers" if (model, name) == (Config, "servers") else name
            key += ".NAME" if get_origin(field.annotation) is dict else ""
            inner += tables(section, shown, f"{place}.{key}".lstrip("."))
        if section and not about.get(name):
            continue
        assert about.get(name), f"{model.__name__}.{name} needs a docstring"
        meaning = " ".join(about[name].split()).replace("|", "\\|")
        rows.append(f"| `{name}` | {'' if section else default_of(field)} | {meaning} |")
    heading = f"`{place}`" if place else "Top level"
    return [
        "\n".join([f"### {heading}\n", "| Key | Default | Meaning |", "| --- | --- | --- |", *rows]),
        *inner,
    ]


def manual(commands):
    text = commands.generate_docs(heading_level=2)
    # The list of commands that follows says the same.
    return re.sub(r"#+ Table of Contents\n\n(- .*\n)+\n", "", text).strip()


def pages():
    """What each page should hold."""
    generated = {
        "config.md": tables(Config, set()),
        "cli.md": [manual(command_line()), manual(tool_commands)],
    }
    return {
        DOCS / name: (DOCS / name).read_text().partition(MARK)[0] + MARK + "\n" + "\n\n".join(parts) + "\n"
        for name, parts in generated.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
