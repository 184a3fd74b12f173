"""The part of a history that the client cannot see, and so cannot trim, stays within bounds."""

import json

from support.apis import Fails
from support.chat import Chat
from support.model import call, calls, fails

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def put(size):
    return calls(call("rig__put", {"key": "k", "value": "v" * size}))


def test_on_overflow_long_arguments_become_stubs(talk, provider):
    provider.script(put(20_000), "Stored.", Fails(400, "prompt is too long"), "Fine.")
    talk.say("Store it.")
    assert talk.say("And now?").text == "Fine."
    assert "v" * 100 not in json.dumps(provider.requests[-1]) and provider.results() == ["stored k"]


def test_too_many_images_is_an_overflow(chat, model):
    image = {"type": "image", "mimeType": "image/png", "data": PIXEL}
    screenshot = calls(call("rig__reply", {"result": {"content": [image]}}))
    model.script(screenshot, "Seen.", fails(400, "Too many images in request."), "Fine.")
    chat.say("Look.")
    assert chat.say("And now?").content == "Fine."
    assert ["base64," in json.dumps(each["messages"]) for each in model.requests[-2:]] == [True, False]


def test_hundreds_of_large_writes_fit_a_small_context(sidecar, model, rig):
    def small_context(body):
        if len(json.dumps(body)) > 50_000:
            return fails(400, "The context length is exceeded.")
        return "Stored." if body["messages"][-1]["role"] == "tool" else put(3000)

    chat = Chat(sidecar.client)
    for number in range(260):
        model.script(then=small_context)
        assert chat.say(f"Store {number}.").content == "Stored."
    assert len(rig.ran()) == 260


def test_hidden_history_is_bounded_though_the_provider_never_complains(sidecar, model, rig):
    chat = Chat(sidecar.client)
    for _ in range(20):
        model.script(put(200_000), "Stored.")
        chat.say("Store it.")
        assert len(json.dumps(model.requests[0])) < 850_000
