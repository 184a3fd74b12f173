"""Makes a config entry from a server's description in the registry."""

import re
import shutil
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from toolbridge.config.variables import as_plain_text
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json
from toolbridge_server.cli.registry.description import Input, Package, PublishedServer, Transport
from toolbridge_server.cli.registry.questions import Questions


class _Runner(NamedTuple):
    command: str
    options: tuple[str, ...]
    before_arguments: tuple[str, ...] = ()


_RUNNERS = {
    "npm": _Runner("npx", ("-y",)),
    "pypi": _Runner("uvx", ()),
    "oci": _Runner("docker", ("run", "-i", "--rm")),
    "nuget": _Runner("dnx", ("--yes",), ("--",)),
}
_TRANSPORTS = {"streamable-http": "http", "sse": "sse"}
_VARIABLE = re.compile(r"\{([^{}]+)\}")


def entry_for(server: PublishedServer, questions: Questions, given: Mapping[str, dict[str, str]]) -> Json:
    """`given` is the `env` and `headers` of the command line. They are not asked for, and pick the way in."""
    remotes = [each for each in server.remotes if each.type in _TRANSPORTS]
    packages = [
        each for each in server.packages if each.registry_type in _RUNNERS and each.transport.type == "stdio"
    ]
    runnable = [each for each in packages if shutil.which(_RUNNERS[each.registry_type].command)]
    if given["env"] and given["headers"]:
        raise ConfigError("give --env for the server's package or --header for its URL, and not both")
    if remotes and not given["env"] and (given["headers"] or not runnable):
        remote = min(remotes, key=lambda each: each.type == "sse")
        return _remote_entry(remote, questions, given["headers"])
    if packages and not given["headers"]:
        return _package_entry((runnable or packages)[0], questions, given["env"])
    wanted = (
        "URL"
        if given["headers"]
        else f"{'' if given['env'] else 'URL and no '}package for {', '.join(_RUNNERS)} on stdio"
    )
    raise ConfigError(f"{server.name} has no {wanted}; add it by hand, as its own instructions say")


def _remote_entry(remote: Transport, questions: Questions, given: dict[str, str]) -> Json:
    url = _value(Input(value=remote.url, variables=remote.variables, isRequired=True), "url", questions)
    headers = _named_values(remote.headers, questions, given)
    return {"url": url, "type": _TRANSPORTS[remote.type]} | ({"headers": headers} if headers else {})


def _package_entry(package: Package, questions: Questions, given: dict[str, str]) -> Json:
    runner, is_image = _RUNNERS[package.registry_type], package.registry_type == "oci"
    if not re.fullmatch(r"[\w@][\w@./:+-]*", pinned := _pinned(package)):
        raise ConfigError(f"{pinned!r}, in the registry's entry, is not the name of a package")
    env = _named_values(package.environment_variables, questions, given)
    options = list(_arguments(package.runtime_arguments, questions))
    # Many entries spell out what we add anyway.
    options = [*runner.options, *(word for word in options if word not in runner.options)]
    # With no value, docker takes it from its own environment, which keeps it off the command line.
    passed_on = [word for name in env if is_image for word in ("-e", as_plain_text(name))]
    arguments = list(_arguments(package.package_arguments, questions))
    words = [*options, *passed_on, pinned, *(runner.before_arguments if arguments else ()), *arguments]
    return {"command": runner.command, "args": words} | ({"env": env} if env else {})


def _pinned(package: Package) -> str:
    name, version = package.identifier, package.version
    if package.registry_type != "oci":
        return f"{name}@{version}" if version else name
    return name if not version or ":" in name.rpartition("/")[2] else f"{name}:{version}"


def _named_values(inputs: list[Input], questions: Questions, given: dict[str, str]) -> dict[str, str]:
    known = set(map(str.lower, given))
    values = {
        each.name: _value(each, each.name, questions) for each in inputs if each.name.lower() not in known
    }
    return {name: value for name, value in values.items() if value is not None} | given


def _arguments(inputs: list[Input], questions: Questions) -> Iterator[str]:
    for each in inputs:
        flag = as_plain_text(each.name) if each.type == "named" else ""
        value = _value(each, each.name or each.value_hint or "argument", questions)
        if flag and each.format == "boolean" and each.value is None:
            yield from [flag] if value == "true" else []
        elif value is not None:
            yield from filter(None, (flag, value))


def _value(wanted: Input, label: str, questions: Questions) -> str | None:
    """As the config is to have it, or None if it is left out."""
    if wanted.value is None:
        answer = questions.ask(wanted, label)
        return answer and (
            questions.keep_secret(label, answer) if wanted.is_secret else as_plain_text(answer)
        )
    answers: dict[str, str] = {}
    for name in dict.fromkeys(_VARIABLE.findall(wanted.value)):
        if variable := wanted.variables.get(name):
            # A part of something optional may be left out, and takes the whole with it.
            terms = {"is_required": wanted.is_required, "is_secret": variable.is_secret or wanted.is_secret}
            if (
                answer := questions.ask(
                    variable.model_copy(update=terms), name, is_needed=variable.is_required
                )
            ) is None:
                return None
            answers[name] = answer
    secrets = [name for name in answers if wanted.is_secret or wanted.variables[name].is_secret]

    def filled(values: Mapping[str, str]) -> str:
        return _VARIABLE.sub(lambda found: values.get(found[1], found[0]), wanted.value or "")

    if not secrets:
        return as_plain_text(filled(answers))
    if "$" in filled(answers | dict.fromkeys(secrets, "")):
        # Beside a placeholder of ours, a `$` could escape it or open another.
        return questions.keep_secret(label, filled(answers))
    return filled(answers | {name: questions.keep_secret(name, answers[name]) for name in secrets})
