"""Rewrites a server entry from its client's spelling into ours: keys, units and placeholders."""

import logging
import re
import sys
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from toolbridge.config.checking import refuse_misspellings
from toolbridge.config.client_formats import OURS, Format, format_of_entry
from toolbridge.config.documents import list_at, texts_at
from toolbridge.config.model import ServerEntry
from toolbridge.config.strays import refuse_rules_in_entry
from toolbridge.config.variables import PLACEHOLDER, as_plain_text
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, dig, object_at

log = logging.getLogger(__name__)

OWN_KEYS = (*ServerEntry.model_fields, "env_file", "openapi", "base_url")

# Our key, and the others that mean the same. The first that an entry has is taken.
SYNONYMS = {
    "url": ("httpUrl", "url", "serverUrl"),
    "type": ("type", "transportType", "transport"),
    "env": ("env", "environment"),
    "env_file": ("env_file", "envFile"),
    "headers": ("headers", "http_headers"),
    "include_tools": ("include_tools", "includeTools", "enabled_tools", "enabledTools"),
    "exclude_tools": ("exclude_tools", "excludeTools", "disabled_tools", "disabledTools"),
    "start_timeout_s": ("start_timeout_s", "startup_timeout_sec"),
    "call_timeout_s": ("call_timeout_s", "tool_timeout_sec"),
}
OAUTH_SYNONYMS = {
    "client_id": ("oauth.client_id", "oauth.clientId", "oauthClient.clientId", "auth.CLIENT_ID"),
    "client_secret": (
        "oauth.client_secret",
        "oauth.clientSecret",
        "oauthClient.clientSecret",
        "auth.CLIENT_SECRET",
    ),
    "scopes": ("oauth.scopes", "oauth.scope", "auth.scopes", "scopes"),
    "redirect_uri": ("oauth.redirect_uri", "oauth.redirectUri"),
    "issuer": ("oauth.issuer",),
    "grant": ("oauth.grant",),
    "client_metadata_url": ("oauth.client_metadata_url",),
}
_IN_MILLISECONDS = {
    "start_timeout_s": ("startup_timeout_ms", "timeout.startup"),
    "call_timeout_s": ("timeout.execution",),
}
_TRANSPORTS = {"streamablehttp": "http", "local": "stdio", "remote": None}
# Settings that the bridge cannot honour, with the values that ask for nothing. To ignore one would
# run the server with fewer limits, or without its credentials.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "sandboxEnabled": (False,),
    "headersHelper": (),
    "http_headers_helper": (),
    "authProviderType": ("dynamic_discovery",),
    "environment_id": ("local",),
}
_OTHER_KEYS = """
    alwaysAllow alwaysLoad alwaysLoadTools auth autoApprove bearer_token bearer_token_env_var clients
    default_tools_approval_mode description dev disabled enabled env_http_headers env_vars gallery metadata name
    oauth oauthClient oauth_resource required scopes startup_timeout_ms timeout tools trust version
""".split()
_KNOWN_KEYS = {*OWN_KEYS, *_UNSUPPORTED, *_OTHER_KEYS, *(key for keys in SYNONYMS.values() for key in keys)}
_KNOWN_OAUTH_KEYS = {key.removeprefix("oauth.") for keys in OAUTH_SYNONYMS.values() for key in keys}
_KNOWN_OAUTH_KEYS |= {"callbackPort", "callback_port"}
# What every client reads. Whatever else an IDE's file holds may be meant for another program.
_BASIC_KEYS = ("command", "args", "env", "cwd", "url", "type", "headers", "oauth")

# Where the client is unknown: a second is a likelier time-out than a quarter of an hour.
_MILLISECONDS_FROM = 1000


def respell(written: Any, key: str, file_format: Format) -> Json:
    """The entry at `key` of a file, with our keys, units and placeholders."""
    if not isinstance(written, dict):
        raise ConfigError(f'{key}: must be an object with a "command" or a "url"')
    if isinstance(written.get("transport"), dict):
        written = written | {"transport": None} | written["transport"]
    written = {name: value for name, value in written.items() if value is not None}
    if file_format is OURS:
        refuse_rules_in_entry(written, key)
        refuse_misspellings(written, _KNOWN_KEYS, key)
        refuse_misspellings(object_at(written, "oauth"), _KNOWN_OAUTH_KEYS, f"{key}.oauth")
    else:
        written = {name: value for name, value in written.items() if not _is_noise(name, value, file_format)}
    _refuse_unsupported(written, key)
    source = format_of_entry(written) if file_format is OURS else file_format

    entry = {name: written[name] for name in OWN_KEYS if name in written}
    entry |= _pick(written, SYNONYMS)
    _respell_transport(entry, written)
    entry["oauth"] = _oauth(written, key, source)
    _respell_tool_lists(entry, written)
    entry = _timeouts(written, key, source) | entry
    entry = {name: map_text(value, _placeholders(source, name, entry)) for name, value in entry.items()}
    _add_named_variables(entry, written)
    return {name: entry[name] for name in OWN_KEYS if entry.get(name) is not None}


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: map_text(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _pick(written: Json, synonyms: dict[str, Any]) -> Json:
    values = {ours: [dig(written, *key.split(".")) for key in keys] for ours, keys in synonyms.items()}
    present = {ours: [value for value in found if value is not None] for ours, found in values.items()}
    return {ours: found[0] for ours, found in present.items() if found}


def _is_noise(name: str, value: Any, client: Format) -> bool:
    """Whether a key is one that this client ignores, and that makes no sense to the bridge either."""
    if name in client.own_options:
        return False
    if name == "tools":
        # In other files than Copilot's, this only describes the server.
        return True
    if name == "timeout":
        return client.timeout_unit_s is None and not re.fullmatch(r"\s*\d+(\.\d+)?\s*", str(value))
    ours = next((ours for ours, synonyms in SYNONYMS.items() if name in synonyms), name)
    if ours in _BASIC_KEYS or ours not in ServerEntry.model_fields or "${" in str(value):
        return False
    try:
        TypeAdapter(ServerEntry.model_fields[ours].rebuild_annotation()).validate_python(value)
    except ValidationError:
        return True
    return False


def _refuse_unsupported(written: Json, key: str) -> None:
    for name, harmless in _UNSUPPORTED.items():
        if name in written and written[name] not in harmless:
            raise ConfigError(
                f"{key}.{name}: is not supported; remove it, or use this server from its own client"
            )


def _respell_transport(entry: Json, written: Json) -> None:
    if isinstance(command := entry.get("command"), list) and command and "args" not in entry:
        entry["command"], *entry["args"] = command
    if "httpUrl" in written:
        entry["type"] = "http"
    if isinstance(entry.get("type"), str):
        kind = re.sub("[-_]", "", entry["type"].strip().lower())
        entry["type"] = _TRANSPORTS.get(kind, kind)


def _oauth(written: Json, key: str, source: Format) -> Json | bool | None:
    if written.get("oauth") is False or dig(written, "oauth", "enabled") is False:
        return False
    oauth = _pick(written, OAUTH_SYNONYMS)
    if isinstance(oauth.get("scopes"), str):
        oauth["scopes"] = oauth["scopes"].split()
    for name in ("callbackPort", "callback_port"):
        if (port := dig(written, "oauth", name)) is not None:
            if not re.fullmatch(r"\d{1,5}|\$\{.*\}", str(port)):
                raise ConfigError(f"{key}.oauth.{name}: must be a port number, such as 3118")
            oauth.setdefault("redirect_uri", source.callback.format(port))
    return oauth or None


def _respell_tool_lists(entry: Json, written: Json) -> None:
    if isinstance(tools := written.get("tools"), list) and tools == texts_at(written, "tools") != ["*"]:
        entry.setdefault("include_tools", tools)
    if "includeTools" in written:
        # Gemini CLI also takes `name(arguments)`, and looks only at the name.
        entry["include_tools"] = map_text(entry["include_tools"], lambda name: name.partition("(")[0])


def _timeouts(written: Json, key: str, source: Format) -> Json:
    found = _pick(written, _IN_MILLISECONDS)
    timeouts = {ours: value / 1000 for ours, value in found.items() if isinstance(value, int | float)}
    timeout = written.get("timeout")
    if timeout is None or isinstance(timeout, dict) or "call_timeout_s" in written:
        return timeouts
    if isinstance(timeout, str) and timeout.strip().isdecimal():
        timeout = int(timeout)
    if type(timeout) not in (int, float) or not timeout >= 0:
        raise ConfigError(f"{key}.timeout: must be a number, such as 60")
    unit = source.timeout_unit_s or (0.001 if timeout >= _MILLISECONDS_FROM else 1)
    seconds = round(timeout * unit, 3)
    if source.timeout_unit_s is None:
        log.warning(
            '%s.timeout: %g is taken as %g s; write "call_timeout_s" to be exact', key, timeout, seconds
        )
    if seconds < 1 and unit < 1:
        log.warning("%s.timeout: %g ms is too short for any call, so the default is used", key, timeout)
        return timeouts
    if source.timeout_covers_start and seconds > ServerEntry.model_fields["start_timeout_s"].default:
        timeouts.setdefault("start_timeout_s", seconds)
    return timeouts | ({"call_timeout_s": seconds} if seconds else {})


def _placeholders(source: Format, field: str, entry: Json) -> Callable[[str], str]:
    """What turns the placeholders of one field into ours."""
    own_variables = object_at(entry, "env") if field == "args" else {}

    def spare(found: re.Match[str]) -> str:
        # As in `--header "Authorization:${AUTH}"`, which mcp-remote fills in from the entry's own `env`.
        is_for_server = found["expression"] in own_variables and not found["escape"]
        return f"${{{found['expression']}:-${found[0]}}}" if is_for_server else found[0]

    def rewrite(text: str) -> str:
        if source.variables in ("none", "opencode"):
            text = as_plain_text(text)
        if source.variables == "none":
            return text
        if source.variables == "shell":
            # Gemini CLI leaves an unset `$NAME` in an argument alone, for the shell that it may be meant for.
            text = re.sub(r"(?<!\$)\$([A-Za-z_]\w*)", r"${\1:-$\1}" if field == "args" else r"${\1}", text)
            text = re.sub(r"%(\w+)%", r"${\1}", text) if sys.platform == "win32" and field == "env" else text
        kinds = "env|file" if source.variables == "opencode" else "env"
        text = re.sub(rf"(?<!\$)\{{(?:{kinds}):[^{{}}]+\}}", r"$\g<0>", text)
        return PLACEHOLDER.sub(spare, text)

    return rewrite


def _add_named_variables(entry: Json, written: Json) -> None:
    """Codex has no placeholders. It names the variables to pass on."""
    names = (dig(each, "name") or each for each in list_at(written, "env_vars"))
    if env := {name: f"${{{name}?}}" for name in names if isinstance(name, str)}:
        entry["env"] = env | object_at(entry, "env")
    headers = {header: f"${{{name}?}}" for header, name in object_at(written, "env_http_headers").items()}
    if token := written.get("bearer_token"):
        headers["Authorization"] = f"Bearer {token}"
    if name := written.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{{name}}}"
    if headers:
        replaced = set(map(str.lower, headers))
        fixed = {
            name: value for name, value in object_at(entry, "headers").items() if name.lower() not in replaced
        }
        entry["headers"] = fixed | headers
