"""Replaces a tool's image by a note when the provider refuses it, so that the turn goes on."""

import re
from collections.abc import Sequence
from dataclasses import replace

from toolbridge.core.errors import UpstreamError
from toolbridge.memory.records import Round
from toolbridge.profiles import refusals
from toolbridge.upstreams import errors

# The word itself or an error code, but not a tool's name such as get_image.
_speaks_of_image = re.compile(
    r"\b(invalid_)?image(s|_url|_parse\w*|_too\w*|_format)?\b", re.IGNORECASE
).search
_NOTE = "[The images are left out: the model's provider refused them.]"


def refuses_an_image(error: UpstreamError) -> bool:
    """Whether the fault is in some image. A model that takes none at all is a matter for its profile."""
    if not (errors.is_about_the_request(error) and _speaks_of_image(error.wording)):
        return False
    return not any(mend.lasting and "images" in mend.changes for mend in refusals.mends_for(error.wording))


def drop_latest_images(rounds: Sequence[Round]) -> bool:
    """Change the last of `rounds` that has images, as the provider has taken those before. Says whether one has."""
    for done in reversed(rounds):
        if noted := {
            call_id: replace(result, text=f"{result.text}\n{_NOTE}", images=())
            for call_id, result in done.results.items()
            if result.images
        }:
            done.results.update(noted)
            return True
    return False
