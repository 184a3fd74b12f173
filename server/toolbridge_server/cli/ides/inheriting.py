"""Keeps the variables that a server got from its IDE's environment. Behind the bridge it gets only its `env`."""

import os
import re
from itertools import pairwise
from typing import Any

from toolbridge.config.documents import table_at, texts_at
from toolbridge.core.json import Json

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


def with_inherited(name: str, entry: Json) -> Json:
    """`entry`, passing on the variables that its arguments name, and those set now that are named after it."""
    if "command" not in entry:
        return entry
    arguments = texts_at(entry, "args")
    # `docker run -e TOKEN` takes the value from docker's own environment.
    wanted = {value for flag, value in pairwise(arguments) if flag in ("-e", "--env")}
    in_scripts = {found for argument in arguments for found in _FOR_A_SHELL.findall(argument)}
    products = _products(name, [*texts_at(entry, "command"), *arguments])
    starts = tuple(start for each in products for start in (f"{each}_", *_OF_PRODUCTS.get(each, ())))
    wanted |= {each for each in os.environ if each.startswith(starts) or each in in_scripts}
    passed = {each: _passing_on(each) for each in sorted(wanted) if _NAME.fullmatch(each)}
    return entry | {"env": passed | table_at(entry, "env")} if passed else entry


def passed_on(entry: Any) -> Json:
    """The part of an entry's `env` that only passes variables on."""
    return {name: value for name, value in table_at(entry, "env").items() if value == _passing_on(name)}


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
