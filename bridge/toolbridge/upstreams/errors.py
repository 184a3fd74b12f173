"""Reads a provider's errors, and says which are worth another try."""

import email.utils
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress

from toolbridge.core.errors import UpstreamError
from toolbridge.core.json import loads
from toolbridge.core.masking import without_secrets
from toolbridge.profiles import refusals
from toolbridge.upstreams.transports import Answer

# What a client's SDK uses to pace itself, and what a provider's support asks for.
_PASSED_BACK = (
    *("retry-after", "x-should-retry", "x-ratelimit-", "anthropic-ratelimit-"),
    *("x-request-id", "request-id", "openai-processing-ms"),
)
_is_credential = re.compile("auth|key|token|secret", re.IGNORECASE).search
# A longer wait is the client's to decide on, so it gets the error with its `Retry-After`.
_LONGEST_WAIT_S = 60

_OVERFLOW = re.compile(
    r"context.{0,3}(length|window|size|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|maximum (prompt length|number of tokens)|reduce the length"
    r"|too many images|too much media|(at most|maximum( of)?) \d+ image|(number of|max) images",
    re.IGNORECASE,
)
_OUT_OF_MONEY = re.compile(r"insufficient_quota|spend_limit|billing_|PerDay|credit balance")
_STALE_REASONING = re.compile(
    r"signature|thinking.{0,40}block|block.{0,40}thinking|encrypted.content|item with id.{0,120}not found"
    r"|reasoning.{0,20}(item|was provided without)|reasoning_details",
    re.IGNORECASE,
)


def headers_to_pass(answer: Answer) -> dict[str, str]:
    return {
        name: value
        for name, value in answer.headers.items()
        if name.startswith(_PASSED_BACK) and value.isascii()
    }


def without_keys(error: bytes, sent: Mapping[str, str]) -> bytes:
    """Providers quote a key that they refuse, and the bridge's key is not for its clients to see."""
    keys = (value for name, value in sent.items() if _is_credential(name))
    return without_secrets(error.decode(errors="replace"), keys).encode()


async def read_error(answer: Answer, sent: Mapping[str, str]) -> UpstreamError:
    """The error in an answer of status 300 or above, without any key from the `sent` headers."""
    if answer.status < 400:
        place = answer.headers.get("location", "")[:200]
        return UpstreamError(f"The upstream redirects to {place!r}; correct its base URL.")
    written = without_keys(await answer.read(), sent)
    try:
        body = loads(written)
    except ValueError:
        body = {
            "message": written[:2000].decode(errors="replace")
            or f"The upstream answered HTTP {answer.status}."
        }
    return UpstreamError.reported(body, answer.status, headers_to_pass(answer))


def is_overflow(error: UpstreamError) -> bool:
    says_so = _OVERFLOW.search(error.wording) and not refusals.says("output_limit", error.wording)
    return error.status == 413 or (error.status != 429 and bool(says_so))


def is_about_the_request(error: UpstreamError) -> bool:
    """Whether a different request might be accepted. Local servers say so with a 500 too."""
    return bool(error.detail) and error.status in (400, 404, 422, 500, 501)


def refuses_reasoning(error: UpstreamError) -> bool:
    """Whether the provider will not take back reasoning, because it is another's or what came before has changed."""
    return is_about_the_request(error) and bool(_STALE_REASONING.search(error.wording))


def wait_before_retry(error: UpstreamError, retries_made: int) -> float | None:
    """In seconds, or None if the same request would fail again."""
    verdict, asked = error.headers.get("x-should-retry"), _wait_asked_for(error.headers)
    if verdict == "false" or (asked or 0) > _LONGEST_WAIT_S:
        return None
    if verdict != "true" and not _may_pass(error, has_wait=asked is not None):
        return None
    return min(0.5 * 2.0**retries_made, 8) * random.uniform(0.75, 1) if asked is None else asked


def _may_pass(error: UpstreamError, *, has_wait: bool) -> bool:
    if not error.detail:
        return error.is_transient
    if _OUT_OF_MONEY.search(error.wording) or is_overflow(error):
        return False
    # Groq refuses a whole reply over one malformed call, and the next sample is usually sound.
    is_bad_sample = error.detail.get("code") == "tool_use_failed"
    is_busy = error.status in (408, 409, 429, 498) or (error.status >= 500 and error.status != 501)
    return is_busy or is_bad_sample or (error.status == 402 and has_wait)


def _wait_asked_for(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0, float(headers[name]) * unit)
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return max(0, email.utils.mktime_tz(date) - time.time()) if date else None
