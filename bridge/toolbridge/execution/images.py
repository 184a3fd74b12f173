"""Makes the images in a tool's result into ones that providers take, judging each by its bytes and not its label.

This is done once, as the result arrives. The fitted image is what is stored, so every later turn sends the same bytes.
"""

import asyncio
import base64
import io
import re
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from toolbridge.core.calls import Image
from toolbridge.core.json import Json

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MAX_IMAGES = 8
"""Of one result."""
IMAGE_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "GIF": "image/gif", "WEBP": "image/webp"}
"""What every provider with vision accepts, by Pillow's name. Any other would get the whole conversation refused."""

# The strictest of the providers' limits, as a conversation may move between them: Anthropic's side in a request
# of over 20 images, and Groq's 4 MB of base64.
_MAX_SIDE = 2000
_MAX_BYTES = 2_900_000
# A small file can unpack to gigabytes. This many pixels take 200 MB.
_MAX_PIXELS = 50_000_000
# Pillow knows many more, some of which it hands to other programs.
_READ = (*IMAGE_TYPES, "BMP", "TIFF", "AVIF")
_DATA_URL = re.compile(r"\s*data:[^,]{0,200},")
_UNLABELLED = (None, "", "application/octet-stream")

# With one thread, only one image is unpacked at a time.
_worker = ThreadPoolExecutor(1, "toolbridge-images")


class _TooLarge(Exception):
    pass


async def with_fitted_images(result: Json) -> Json:
    """An MCP result in which each image is one that providers take, or else a note that says why it is not shown."""
    content = result.get("content")
    blocks: list[Any] = list(content) if isinstance(content, list) else [content]
    shown = 0
    for place, block in enumerate(blocks):
        if shown < MAX_IMAGES and _may_be_image(block):
            blocks[place], is_shown = await asyncio.wrap_future(_worker.submit(_fit_block, block))
            result, shown = result | {"content": blocks}, shown + is_shown
    return result


def _may_be_image(block: Any) -> bool:
    match block:
        case {"type": "image", "data": str()}:
            label = block.get("mimeType") or "image/"
        case {"type": "resource", "resource": {"blob": str()} as resource}:
            label = resource.get("mimeType")
            if label not in _UNLABELLED and not str(label).lower().startswith("image/"):
                return False
        case _:
            return False
    # A model reads a drawing in SVG as text.
    return not str(label).endswith("xml")


def _fit_block(block: Json) -> tuple[Json, bool]:
    is_image = block["type"] == "image"
    holder, field = (block, "data") if is_image else (block["resource"], "blob")
    try:
        image = _fit(decode(holder[field]))
    except Exception as error:  # Pillow's decoders raise errors of many kinds on a damaged file.
        if not is_image and holder.get("mimeType") in _UNLABELLED:
            return block, False
        is_large = isinstance(error, _TooLarge)
        why = (
            f"it has over {_MAX_PIXELS:,} pixels"
            if is_large
            else "its data is damaged, or of an unknown format"
        )
        place = "" if is_image else f"[resource {holder.get('uri')}] "
        return {"type": "text", "text": f"{place}[an image, which cannot be shown: {why}]"}, False
    fitted = holder | {field: image.data, "mimeType": image.media_type}
    return fitted if is_image else block | {"resource": fitted}, True


def decode(data: str) -> bytes:
    """Servers send data URLs, lines, the URL-safe alphabet and no padding."""
    prefix = _DATA_URL.match(data)
    return base64.urlsafe_b64decode(data[prefix.end() if prefix else 0 :] + "==")


def _fit(data: bytes) -> Image:
    import PIL.Image
    import PIL.ImageOps

    try:
        opened = PIL.Image.open(io.BytesIO(data), formats=_READ)
    except PIL.Image.DecompressionBombError:
        raise _TooLarge from None
    with opened as picture:
        media_type = IMAGE_TYPES.get(picture.format or "")
        is_fit = max(picture.size) <= _MAX_SIDE and len(data) <= _MAX_BYTES and picture.mode != "CMYK"
        # A JPEG can be unpacked straight to a smaller size.
        picture.draft(None, (_MAX_SIDE, _MAX_SIDE))
        if picture.width * picture.height > _MAX_PIXELS:
            raise _TooLarge
        picture.load()
        if media_type and is_fit and not getattr(picture, "is_animated", False):
            return _image(media_type, data)
        PIL.ImageOps.exif_transpose(picture, in_place=True)
        return _encode(_scaled(picture), is_photo=picture.format in ("JPEG", "MPO"))


def _scaled(picture: "Picture") -> "Picture":
    if picture.mode.startswith("I;16"):
        # Converting would turn every level above 255 white.
        picture = picture.convert("I").point(lambda level: level / 256)
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    picture = picture if picture.mode == mode else picture.convert(mode)
    return _within(picture, _MAX_SIDE)


def _within(picture: "Picture", side: int) -> "Picture":
    scale = min(side / max(picture.size), 1)
    return picture.resize((max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)))


def _encode(picture: "Picture", *, is_photo: bool) -> Image:
    import PIL.Image

    # PNG keeps a screenshot's text sharp.
    if not is_photo and len(data := _saved(picture, "PNG")) <= _MAX_BYTES:
        return _image("image/png", data)
    flat = PIL.Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture if picture.mode == "RGBA" else None)
    while len(data := _saved(flat, "JPEG", quality=85)) > _MAX_BYTES:
        flat = _within(flat, max(flat.size) * 3 // 4)
    return _image("image/jpeg", data)


def _saved(picture: "Picture", kind: str, **options: int) -> bytes:
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def _image(media_type: str, data: bytes) -> Image:
    return Image(media_type, base64.b64encode(data).decode())
