"""Rewrites a client's entry for a server so that it means the same in the user's config.

Its paths have to hold from another folder, and its `env` has to list what the server used to inherit from its IDE.
"""

import os
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

from toolbridge.config.client_formats import Format
from toolbridge.config.documents import texts_at
from toolbridge.config.respelling import map_text, respell
from toolbridge.config.servers import in_plugin, start_in_workspace
from toolbridge.config.variables import PLACEHOLDER, without_secret_access
from toolbridge.core.json import Json, object_at

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# In our spelling, `$${NAME}` is a `${NAME}` that is left for the server's own shell.
_FOR_A_SHELL = re.compile(r"\$(?:\$\{)?([A-Za-z_]\w*)", re.ASCII)
# Words of a command line that say nothing about which product a server is for.
_COMMON_WORDS = set("API BUN CLI LATEST LOCAL MCP NODE NPM NPX PIP PYTHON RUN SERVER TOOLS USER UVX".split())
# The bridge's own keys are never passed on by a guess.
_OWN_WORDS = {"ANTHROPIC", "OPENAI", "TOOLBRIDGE"}
# Variables that a product reads, and that do not start with its name.
_OF_PRODUCTS = {
    "AWSLABS": ("AWS_",),
    "GCLOUD": ("GOOGLE_", "CLOUDSDK_"),
    "GIT": ("SSH_AUTH_SOCK",),
    "GITHUB": ("GH_",),
    "K8S": ("KUBECONFIG",),
    "KUBERNETES": ("KUBECONFIG",),
    "POSTGRES": ("PG",),
}


def portable_entry(written: Any, key: str, known: Format, folder: Path) -> Json:
    """A client's entry in our spelling, such that it means the same in another folder's file."""
    entry = in_plugin(respell(written, key, known), folder)
    entry = start_in_workspace(map_text(entry, lambda text: _made_portable(text, folder)), always=False)
    # Last, since each step above may spell such a placeholder. In the user's config it would be obeyed.
    return {name: map_text(value, without_secret_access) for name, value in entry.items()}


def _made_portable(text: str, folder: Path) -> str:
    """One spelling for variables, and `${file:}` paths that hold from any folder."""

    def rewrite(found: re.Match[str]) -> str:
        kind, _, rest = found["expression"].partition(":")
        if found["escape"] or kind not in ("env", "file") or rest[:1] in ("", "-"):
            return found[0]
        return f"${{{rest}}}" if kind == "env" else f"${{file:{rest if rest[0] in '~$' else folder / rest}}}"

    return PLACEHOLDER.sub(rewrite, text)


def says_something(key: str, value: Any) -> bool:
    # An empty `include_tools` lets nothing through.
    return key == "include_tools" or (value not in ([], {}) and (key, value) != ("type", "stdio"))


def with_inherited(name: str, entry: Json, withheld: tuple[str, ...]) -> Json:
    """`entry`, with an `env` that passes on the variables that the server probably inherited from its IDE.

    Behind the bridge it gets only its `env`. The guess: those that its arguments name, and those named after it.
    """
    if "command" not in entry:
        return entry
    arguments = texts_at(entry, "args")
    # `docker run -e TOKEN` takes the value from docker's own environment.
    wanted = {value for flag, value in pairwise(arguments) if flag in ("-e", "--env")}
    in_scripts = {found for argument in arguments for found in _FOR_A_SHELL.findall(argument)}
    products = _products(name, [*texts_at(entry, "command"), *arguments])
    starts = tuple(start for each in products for start in (f"{each}_", *_OF_PRODUCTS.get(each, ())))
    wanted |= {each for each in os.environ if each.startswith(starts) or each in in_scripts}
    wanted = {each for each in wanted if not any(word in each.upper() for word in withheld)}
    passed = {each: _passing_on(each) for each in sorted(wanted) if _NAME.fullmatch(each)}
    return entry | {"env": passed | object_at(entry, "env")} if passed else entry


def passed_on(entry: Any) -> Json:
    """The part of an entry's `env` that only passes variables on."""
    return {name: value for name, value in object_at(entry, "env").items() if value == _passing_on(name)}


def _passing_on(name: str) -> str:
    return f"${{{name}?}}"


def _products(name: str, words: list[str]) -> set[str]:
    """The words of the server's name, of its program's, and of any argument that looks like an MCP package."""
    program = [re.split(r"[/\\]", word)[-1] for word in words[:1]]
    packages = [
        word for word in words if re.fullmatch(r"[\w@][\w@/.:-]*", word) and re.search("mcp|server-", word)
    ]
    found = re.findall(r"[A-Z\d]{3,}", " ".join([name, *program, *packages]).upper())
    return set(found) - _COMMON_WORDS - _OWN_WORDS
