"""Errors that reach the bridge's user. Each says whose fault it is."""

from collections.abc import Mapping

from toolbridge.wire import Json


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
    ) -> None:
        super().__init__(message, status=status, code=None if detail else "upstream_error", headers=headers)
        self.detail = detail or {}
        """The provider's own error object, which the client gets whole."""
        self.is_mid_reply = False
        """Part of the reply had already arrived."""
