"""What more than one provider refuses."""

import hashlib
import json
import re

import jsonschema_rs


class Refused(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def need(condition, message):
    if not condition:
        raise Refused(message)


def only_known(fields, *kinds, extra=()):
    """`kinds` are the SDK's own types for `fields`."""
    unknown = fields.keys() - {name for kind in kinds for name in kind.__annotations__} - set(extra)
    need(not unknown, f"Unknown parameter: {sorted(unknown)}")


def check_names(names, longest=64):
    need(len(set(names)) == len(names), "tools: Tool names must be unique.")
    for name in names:
        need(
            re.fullmatch(rf"[A-Za-z0-9_-]{{1,{longest}}}", name),
            f"Invalid name {name!r}: does not match pattern",
        )


def subschemas(schema):
    if not isinstance(schema, dict):
        return
    yield schema
    maps = (
        schema.get(key, {}).values() for key in ("properties", "$defs", "definitions", "patternProperties")
    )
    lists = (schema.get(key, ()) for key in ("anyOf", "oneOf", "allOf"))
    singles = [schema.get(key) for key in ("items", "additionalProperties", "not")]
    for children in (*maps, *lists, singles):
        for child in children:
            yield from subschemas(child)


def check_schema(name, schema):
    problem = f"Invalid schema for function '{name}'"
    need(jsonschema_rs.meta.is_valid(schema), f"{problem}: it is not JSON Schema")
    need(schema.get("type") == "object", f"{problem}: schema must have type 'object'")
    need(
        not schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"},
        f"{problem}: combinator at the top level",
    )
    for node in subschemas(schema):
        need("array" not in node.get("type", ()) or "items" in node, f"{problem}: array schema missing items")
        if "$ref" in node:
            place, _, target = node["$ref"].removeprefix("#/").partition("/")
            need(
                place in ("$defs", "definitions") and target in schema.get(place, {}),
                f"{problem}: bad reference",
            )


def check_answered(history, ids):
    """`history` is a list of kinds, and `ids` has the id of each call and result in it."""
    waiting, is_answering = [], False
    for kind, call_id in zip(history, ids, strict=True):
        if kind == "result":
            need(call_id in waiting, f"{call_id} answers no open call")
            waiting.remove(call_id)
        else:
            need(
                not waiting or (kind in ("call", "assistant") and not is_answering),
                f"No tool output found for {waiting}",
            )
            waiting += [call_id] * (kind == "call")
        is_answering = kind == "result"
    need(not waiting, f"No tool output found for {waiting}")


def signed(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def words(text):
    return re.findall(r"\s*\S+\s*", text)


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def text_of(content):
    return (
        content
        if isinstance(content, str)
        else "\n\n".join(part["text"] for part in content or () if "text" in part)
    )


def named_event(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def markers(value, name="cache_control", place=()):
    """Each cache marker of this name, by its place."""
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    found = {}
    for key, child in children:
        found |= {place: child} if key == name else markers(child, name, (*place, key))
    return found


def check_markers(body, *, takes_controls, takes_breakpoints=None):
    controls, breakpoints = markers(body), markers(body, "prompt_cache_breakpoint")
    if takes_breakpoints is None:
        takes_breakpoints = re.search(r"gpt-(5\.[6-9]|[6-9])", body["model"])
    need(takes_controls or not controls, "Unknown parameter: 'cache_control'.")
    need(takes_breakpoints or not breakpoints, "Unknown parameter: 'prompt_cache_breakpoint'.")
    need(len(controls) <= 4, "A maximum of 4 blocks with cache_control may be provided.")
    need(
        all(each["type"] == "ephemeral" for each in controls.values()),
        "cache_control.type: should be 'ephemeral'",
    )
    in_order = sorted(
        controls, key=lambda place: {"tools": 0, "system": 1, "messages": 2}.get(place and place[0], 3)
    )
    lives = [controls[place].get("ttl", "5m") for place in in_order]
    need(lives == sorted(lives), "a ttl='1h' cache_control block must not come after a ttl='5m' one")
    for (field, index, *within), marker in breakpoints.items():
        need(
            within and body[field][index].get("role") != "assistant" and marker["mode"] == "explicit",
            f"Invalid breakpoint at '{field}[{index}]'.",
        )
