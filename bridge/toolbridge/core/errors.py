"""Errors that reach the bridge's user. Each says whose fault it is."""

from collections.abc import Mapping
from typing import Any, Self

from toolbridge.core.json import Json, to_text

STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}
"""Anthropic's types of error, most of which OpenAI shares."""
_STATUS_OF_CODE = {
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
}


class ConfigError(Exception):
    """The config cannot be used. The message names the file, the key and the fix."""


class BridgeError(Exception):
    """A request failed. A door answers with `status` and `headers`, in its own dialect's error shape."""

    def __init__(
        self,
        message: str,
        *,
        status: int,
        code: str | None = None,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code
        self.param = param
        self.headers = dict(headers or {})
        self.ran: list[str] = []
        """The writes that ran before the failure."""

    def __str__(self) -> str:
        if not self.ran:
            return self.message
        return f"{self.message} (Before this error these tools had already run: {', '.join(self.ran)}.)"

    def after_writes(self, ran: list[str]) -> None:
        """Tell the client what ran, and its SDK not to send the request again."""
        if ran:
            self.ran = ran
            self.headers["x-should-retry"] = "false"


class RequestError(BridgeError):
    """The client's request is malformed."""

    def __init__(self, param: str | None, problem: str) -> None:
        super().__init__(f"'{param}' {problem}" if param else problem, status=400, param=param)


class UpstreamError(BridgeError):
    """The model provider refused a request, or could not be reached or understood."""

    def __init__(
        self,
        message: str,
        *,
        status: int = 502,
        detail: Json | None = None,
        headers: Mapping[str, str] | None = None,
        is_transient: bool = False,
    ) -> None:
        super().__init__(message, status=status, code=None if detail else "upstream_error", headers=headers)
        self.detail = detail or {}
        """The provider's own error object, which the client gets whole."""
        self.is_transient = is_transient
        """The connection failed, which it may not do twice."""

    @classmethod
    def reported(cls, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> Self:
        """An error in the provider's words. One that came under status 200 gets the status that it stands for."""
        detail = _detail(body)
        code = detail.get("code")
        if status is None and isinstance(code, int) and 400 <= code < 600:
            status = code
        status = status or _STATUS_OF_CODE.get(str(code)) or STATUS_OF_TYPE.get(str(detail.get("type")), 502)
        return cls(detail["message"], status=status, detail=detail, headers=headers)

    @classmethod
    def broke_off(cls) -> Self:
        return cls("The upstream's stream broke off before the reply was complete.", is_transient=True)

    @classmethod
    def unfinished(cls, detail: Any = None) -> Self:
        """For a reply that says of itself that it failed."""
        return cls.reported(detail or {"message": "The provider failed before the reply was complete."})

    @property
    def wording(self) -> str:
        """All that the provider said. A router puts the words of the provider behind it in a field of their own."""
        return " ".join(
            value if isinstance(value, str) else to_text(value) for value in self.detail.values()
        )[:4000]


def _detail(body: Any) -> Json:
    """A provider's error object, whichever way it was wrapped."""
    match body:
        case [dict(only)] | {"error": dict(only)}:
            return _detail(only)
        case {"message": str()}:
            return dict(body)
        case {"error": str(message)} | {"detail": str(message)}:
            return {"message": message}
    return {"message": to_text(body)[:2000]}
