"""The one way to try again until a deadline."""

import random
import time


class Retry:
    """Allows more tries for so many seconds from now.

    With a `longest_pause`, the pauses between tries start at a millisecond and double up to it. They are random in
    part, so that rivals do not keep meeting.
    """

    def __init__(self, seconds: float, longest_pause: float = 0) -> None:
        self._deadline = time.monotonic() + seconds
        self._longest, self._pause = longest_pause, min(0.001, longest_pause)

    def next_pause(self) -> float | None:
        """How long to pause before the next try, or None if the time is up. This is for callers that must not block."""
        if time.monotonic() >= self._deadline:
            return None
        pause, self._pause = self._pause, min(2 * self._pause, self._longest)
        return pause * (0.5 + random.random())

    def again(self) -> bool:
        """Whether there is time for another try. If there is, it pauses first."""
        if pause := self.next_pause():
            time.sleep(pause)
        return pause is not None
