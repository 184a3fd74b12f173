"""How long a server that has failed waits before its next start."""

import time

_PAUSES_S = (0, 0.25, 1, 2, 4, 8, 15, 30)
_STABLE_AFTER_S = 30


class BackOff:
    """The pause before a restart. It grows with each failure in a row; a successful call or a long life resets it."""

    def __init__(self) -> None:
        self._failures = 0
        self._ends_at = 0.0

    @property
    def seconds_left(self) -> float:
        return self._ends_at - time.monotonic()

    def reset(self) -> None:
        self._failures = 0

    def begin(self, *, came_up: bool, lived_s: float) -> None:
        if not came_up:
            # A server that never came up is unlikely to do so a moment later.
            self._failures = max(self._failures, 2)
        elif lived_s > _STABLE_AFTER_S:
            self.reset()
        self._ends_at = time.monotonic() + _PAUSES_S[min(self._failures, len(_PAUSES_S) - 1)]
        self._failures += 1
