"""No image in a tool's result ends a turn."""

import base64
import io
import random

import PIL.Image
import pytest

from support.apis import Fails
from support.doors import DOORS
from support.model import call, calls
from support.pictures import opened, picture

PNG = picture()
FRAMES = {"save_all": True, "append_images": [PIL.Image.new("RGB", (4, 4), "blue")]}


def shows(data, label="image/png"):
    return calls(
        call("rig__reply", {"result": {"content": [{"type": "image", "data": data, "mimeType": label}]}})
    )


def images(provider, request=-1):
    return [value for kind, value in provider.seen(request) if kind == "image"]


def noise(side):
    PIL.Image.frombytes("RGB", (side, side), random.Random(1).randbytes(3 * side**2)).save(
        file := io.BytesIO(), "BMP"
    )
    return base64.b64encode(file.getvalue()).decode()


@pytest.fixture
def talk(clients, provider, api):
    yield DOORS["chat"](clients, f"{api}-model", stream=False)
    assert provider.refusals == []


@pytest.mark.parametrize(
    ("data", "label"),
    [
        (PNG, "image/png"),
        (PNG, "image/jpeg"),
        (PNG, "png"),
        (f"data:image/png;base64,{PNG}", "image/png"),
        (f"{PNG[:40]}\n{PNG[40:].rstrip('=')}", "image/png"),
    ],
    ids=["sound", "mislabelled", "no media type", "data URL", "lines and no padding"],
)
def test_an_image_goes_as_what_its_bytes_are(talk, provider, data, label):
    provider.script(shows(data, label), "Red.")
    assert (talk.say("Look.").text, images(provider)) == ("Red.", [f"data:image/png;base64,{PNG}"])


@pytest.mark.parametrize(
    ("data", "kind", "size"),
    [
        (picture((9000, 90)), "PNG", (2000, 20)),
        (picture((1, 9000), "JPEG"), "JPEG", (1, 2000)),
        (picture(kind="BMP"), "PNG", (4, 4)),
        (picture(kind="GIF", **FRAMES), "PNG", (4, 4)),
    ],
    ids=["wide", "thin", "bitmap", "animation"],
)
def test_an_image_is_fitted_once_and_later_turns_send_the_same_bytes(talk, provider, data, kind, size):
    provider.script(shows(data), "Red.", "Yes.")
    talk.say("Look.")
    talk.say("Sure?")
    (url,) = images(provider, 1)
    assert (opened(url).format, opened(url).size, images(provider)) == (kind, size, [url])


def test_an_image_of_too_many_bytes_is_compressed(clients, provider):
    provider.script(shows(noise(1200), "image/bmp"), "Snow.")
    DOORS["chat"](clients, "chat-model", stream=False).say("Look.")
    (url,) = images(provider)
    assert (opened(url).size, len(url) < 4_000_000) == ((1200, 1200), True)


@pytest.mark.parametrize(
    ("data", "why"),
    [
        ("bm90IGFuIGltYWdl", "damaged"),
        (picture((99, 99))[:120], "damaged"),
        (picture((8000, 8000), mode="1"), "pixels"),
    ],
    ids=["no image", "cut short", "bomb"],
)
def test_what_cannot_be_fitted_becomes_a_note(talk, provider, data, why):
    provider.script(shows(data))
    assert why in talk.say("Look.").text
    assert images(provider) == []


@pytest.mark.parametrize("refusal", ["Could not process image", "The image format is not supported."])
def test_an_image_that_is_still_refused_becomes_a_note_and_others_are_still_shown(
    talk, provider, rig, refusal
):
    blue = picture(colour="blue")
    provider.script(shows(PNG), shows(blue), Fails(400, refusal), "Red.", shows(PNG), "Red again.")
    assert (talk.say("Look twice.").text, rig.ran()) == ("Red.", ["reply"] * 2)
    note = provider.results()[1]
    assert ("refused" in note, images(provider)) == (True, [f"data:image/png;base64,{PNG}"])
    assert talk.say("Again.").text == "Red again."
    assert (provider.results()[1], images(provider)) == (note, [f"data:image/png;base64,{PNG}"] * 2)
