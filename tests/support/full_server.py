"""A server on the official SDK with every feature of MCP, on either revision, over stdio.

The names that begin with `test` are those that the conformance suite calls for.
"""

import base64
import io
import itertools
import json
import secrets
import warnings
import wave

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared import subscriptions as events

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Some words."},
    "test://static-binary": {"mimeType": "image/png", "blob": PIXEL},
    "test://watched-resource": {"mimeType": "text/plain", "text": "It changes."},
}
TEMPLATE = "test://template/{id}/data"
ROOTS = {"method": "roots/list", "params": {}}
SEALED_STATE = secrets.token_hex(8)

tools, prompts, watched, waits = {}, {}, set(), []
bus, numbers = InMemorySubscriptionBus(), itertools.count(1)


def text(words):
    return {"type": "text", "text": words}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Enclosed."}}


def silence():
    sound = io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 1, 8000, 0, "NONE", ""))
        file.writeframes(b"\x80" * 8)
    return {"type": "audio", "data": base64.b64encode(sound.getvalue()).decode(), "mimeType": "audio/wav"}


def form(message, **fields):
    schema = {"type": "object", "properties": fields}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}


def sample(prompt):
    params = {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


class InputRequired(Exception):
    pass


def is_new(ctx):
    return ctx.protocol_version >= "2026"


async def ask(ctx, state=None, **questions):
    """The client's answers: by request on the old revisions, and from a repeated call on the new."""
    if not is_new(ctx):
        kinds = {
            "elicitation/create": (types.ElicitRequest, types.ElicitResult),
            "sampling/createMessage": (types.CreateMessageRequest, types.CreateMessageResult),
            "roots/list": (types.ListRootsRequest, types.ListRootsResult),
        }
        answers = {}
        for key, question in questions.items():
            request, result = kinds[question["method"]]
            answer = await ctx.session.send_request(request.model_validate(question), result)
            answers[key] = answer.model_dump(mode="json", by_alias=True, exclude_none=True)
        return answers
    answers = ctx.params.get("inputResponses") or {}
    if not answers.keys() >= questions.keys():
        raise InputRequired({"inputRequests": questions} | ({"requestState": state} if state else {}))
    if ctx.params.get("requestState") != state:
        raise MCPError(types.INVALID_PARAMS, "That is not the state that was handed out.")
    return {key: answers[key] for key in questions}


def gives(*content, **fields):
    async def handle(ctx, **_):
        return {"content": content, **fields}

    return handle


def asks(state=None, **questions):
    async def handle(ctx, **_):
        return f"state-ok {json.dumps(await ask(ctx, state, **questions))}"

    return handle


def tool(handle):
    tools[handle.__name__] = handle
    return handle


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


NAME = form("Who are you?", name={"type": "string"})
OPTIONS = {"type": "string", "enum": ["option1", "option2"]}
CONFIRM = form("Go on?", ok={"type": "boolean"})
tools |= {
    "test_simple_text": gives(text("Plain words.")),
    "test_image_content": gives(IMAGE),
    "test_audio_content": gives(silence()),
    "test_embedded_resource": gives(embedded("test://embedded-resource")),
    "test_multiple_content_types": gives(text("Three kinds:"), IMAGE, embedded("test://mixed")),
    "test_error_handling": gives(text("It went wrong."), isError=True),
    "test_sampling": asks(reply=sample("Say something.")),
    "test_elicitation": asks(user=form("Sign in.", username={"type": "string"}, email={"type": "string"})),
    "test_elicitation_sep1034_defaults": asks(
        user=form(
            "Check these.",
            name={"type": "string", "default": "John Doe"},
            age={"type": "integer", "default": 30},
            score={"type": "number", "default": 95.5},
            status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
            verified={"type": "boolean", "default": True},
        )
    ),
    "test_elicitation_sep1330_enums": asks(
        user=form(
            "Choose.",
            untitledSingle=OPTIONS,
            titledSingle={"type": "string", "oneOf": titled("value1", "value2")},
            legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
            untitledMulti={"type": "array", "items": OPTIONS},
            titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2")}},
        )
    ),
    "test_streaming_elicitation": asks(user_name=NAME),
    "test_input_required_result_elicitation": asks(user_name=NAME),
    "test_input_required_result_sampling": asks(capital_question=sample("Name a capital.")),
    "test_input_required_result_list_roots": asks(client_roots=ROOTS),
    "test_input_required_result_request_state": asks("first", confirm=CONFIRM),
    "test_input_required_result_tampered_state": asks(SEALED_STATE, confirm=CONFIRM),
    "test_input_required_result_multiple_inputs": asks(
        "first", user_name=NAME, greeting=sample("Greet me."), client_roots=ROOTS
    ),
    "structured": gives(text("two"), structuredContent={"count": 2}),
    "link": gives({"type": "resource_link", "uri": "unlisted://note", "name": "note"}),
}


@tool
async def test_input_required_result_multi_round(ctx):
    if ctx.params.get("requestState") != "second":
        await ask(ctx, "first", step1=NAME)
    return json.dumps(await ask(ctx, "second", step2=form("Which colour?", color={"type": "string"})))


@tool
async def test_input_required_result_capabilities(ctx):
    declared = ctx.session.client_capabilities
    questions = {"elicitation": NAME, "sampling": sample("Greet me.")}
    return await asks(**{key: each for key, each in questions.items() if getattr(declared, key)})(ctx)


@tool
async def test_missing_capability(ctx):
    if ctx.session.client_capabilities.sampling is None:
        raise MCPError(-32021, "It needs sampling.", {"requiredCapabilities": {"sampling": {}}})
    return "The client can sample."


@tool
async def test_tool_with_progress(ctx, times=1):
    for done in (0, 50, 100):
        await ctx.session.report_progress(done, 100)
        await anyio.sleep(0.05)
    return "Done." * times


@tool
async def test_tool_with_logging(ctx):
    for stage in ("begun", "midway", "ended"):
        await ctx.session.send_log_message("info", stage)
        await anyio.sleep(0.05)
    return "Logged."


tools["test_logging_tool"] = test_tool_with_logging


@tool
async def test_trigger_tool_change(ctx):
    tools[name := f"added_{next(numbers)}"] = gives(text("New here."))
    await (bus.publish(events.ToolsListChanged()) if is_new(ctx) else ctx.session.send_tool_list_changed())
    return name


@tool
async def test_trigger_prompt_change(ctx):
    prompts[name := f"added_{next(numbers)}"] = gives(text("New here."))
    await (
        bus.publish(events.PromptsListChanged()) if is_new(ctx) else ctx.session.send_prompt_list_changed()
    )
    return name


@tool
async def touch(ctx, uri):
    await bus.publish(events.ResourceUpdated(uri))
    if uri in watched:
        await ctx.session.send_resource_updated(uri)
    return "Touched."


@tool
async def wait(ctx):
    waits.append(ctx.request_id)
    try:
        await anyio.sleep_forever()
    finally:
        waits.remove(ctx.request_id)


@tool
async def count_waits(ctx):
    return str(len(waits))


async def with_arguments(ctx, arg1, arg2):
    return f"First {arg1}, then {arg2}."


async def with_resource(ctx, resourceUri):
    return {"content": [embedded(resourceUri), text("Read this.")]}


prompts |= {
    "test_simple_prompt": gives(text("Say hello.")),
    "test_prompt_with_arguments": with_arguments,
    "test_prompt_with_embedded_resource": with_resource,
    "test_prompt_with_image": gives(IMAGE, text("Describe this.")),
    "test_input_required_result_prompt": asks(user_context=form("About what?", context={"type": "string"})),
}


def running(table, finish):
    async def handle(ctx, params):
        try:
            result = await table[params.name](ctx, **params.arguments or {})
        except InputRequired as needed:
            return types.InputRequiredResult.model_validate(needed.args[0])
        return finish({"content": [text(result)]} if isinstance(result, str) else result)

    return handle


def as_prompt(result):
    return types.GetPromptResult(messages=[{"role": "user", "content": each} for each in result["content"]])


def described(name, **fields):
    return {"name": name, "description": name.replace("_", " "), **fields}


async def list_tools(ctx, params):
    fields = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    return types.ListToolsResult(tools=[described(name, **fields) for name in tools])


async def list_prompts(ctx, params):
    return types.ListPromptsResult(prompts=[described(name) for name in prompts])


async def list_resources(ctx, params):
    return types.ListResourcesResult(resources=[described(uri, uri=uri) for uri in RESOURCES])


async def list_templates(ctx, params):
    return types.ListResourceTemplatesResult(resource_templates=[described("data", uriTemplate=TEMPLATE)])


async def read_resource(ctx, params):
    uri = params.uri
    if uri not in RESOURCES and not uri.startswith(("test://template/", "unlisted://")):
        raise MCPError(types.INVALID_PARAMS if is_new(ctx) else -32002, "Resource not found", {"uri": uri})
    body = RESOURCES.get(uri, {"text": f"{uri} on {ctx.protocol_version}"})
    return types.ReadResourceResult(contents=[{"uri": uri} | body])


async def complete(ctx, params):
    about = params.ref.name if params.ref.type == "ref/prompt" else params.ref.uri
    return types.CompleteResult(completion={"values": [f"{params.argument.value} for {about}"]})


def noting(note):
    async def handle(ctx, params):
        note(params.uri)
        return types.EmptyResult()

    return handle


async def main():
    server = Server(
        "full",
        instructions="Try everything once.",
        on_list_tools=list_tools,
        on_call_tool=running(tools, types.CallToolResult.model_validate),
        on_list_prompts=list_prompts,
        on_get_prompt=running(prompts, as_prompt),
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_subscribe_resource=noting(watched.add),
        on_unsubscribe_resource=noting(watched.discard),
        on_subscriptions_listen=ListenHandler(bus),
        on_completion=complete,
    )
    async with stdio_server() as streams:
        await server.run(
            *streams, server.create_initialization_options(NotificationOptions(True, True, True))
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    anyio.run(main)
