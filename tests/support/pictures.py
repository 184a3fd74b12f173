"""Real images, for tools to give."""

import base64
import io

import PIL.Image


def picture(size=(4, 4), kind="PNG", mode="RGB", colour="red", **options):
    """In base64."""
    PIL.Image.new(mode, size, colour).save(file := io.BytesIO(), kind, **options)
    return base64.b64encode(file.getvalue()).decode()


def opened(url):
    return PIL.Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2], validate=True)))
