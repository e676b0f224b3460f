"""Questions about the image, put to a vision-language model in a background thread."""

import math
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import NamedTuple

from potvla.concurrency import run_in_thread
from potvla.geometry import Array

VlmCallback = Callable[[str, Array], bool | None]
"""From a question and an RGB image to yes, no, or None if it cannot tell."""
_REQUERY_INTERVAL_S = 3.0
"""Between an answer and the next request. It doubles each time that the model fails."""


class VlmAnswer(NamedTuple):
    value: bool | None
    detail: str


class VlmClient:
    """The model, and the image that it would be shown."""

    def __init__(self, callback: VlmCallback, background: bool) -> None:
        self._callback, self._background = callback, background
        self.image: Array | None = None

    def submit_question(self, question: str) -> Future[bool | None]:
        """Send the question with the current image. Without ``background``, wait for the answer."""
        assert self.image is not None
        image = self.image.copy()  # Camera drivers reuse their buffers.
        future = run_in_thread(lambda: self._callback(question, image))
        if not self._background:
            wait([future])
        return future


class VlmQuery:
    """At most one request is pending. An answer stands until the next one, or until it is invalidated."""

    def __init__(self, question: str, client: VlmClient | None) -> None:
        self._question, self._client = question, client
        self._pending: Future[bool | None] | None = None
        self.invalidate()

    def invalidate(self) -> None:
        """Discard the answer, and any that is pending: the scene is no longer the one that was asked about."""
        self._is_invalid, self._next_request_t, self._interval = True, -math.inf, _REQUERY_INTERVAL_S
        self._answer = VlmAnswer(None, "the model has yet to answer")

    def get_answer(self, t: float) -> VlmAnswer:
        """Return the latest answer at time ``t``, and send a request if one is due."""
        if not self._client:
            return VlmAnswer(None, "no model is there to ask")
        if self._is_invalid and self._pending and self._pending.done():
            self._pending = None
        if not self._pending and t >= self._next_request_t:
            self._pending, self._is_invalid = self._client.submit_question(self._question), False
        if self._pending and self._pending.done() and not self._is_invalid:
            error = self._pending.exception()
            self._answer = (
                VlmAnswer(None, f"no answer came ({error})") if error else _parse_answer(self._pending.result())
            )
            self._interval = 2 * self._interval if error else _REQUERY_INTERVAL_S
            self._pending, self._next_request_t = None, t + self._interval
        return self._answer


def _parse_answer(value: bool | None) -> VlmAnswer:
    """Anything but a truth value is unclear: the text "no" would otherwise count as true."""
    if value not in (True, False):
        return VlmAnswer(None, "the model's answer is unclear")
    return VlmAnswer(bool(value), f"the model says {'yes' if value else 'no'}")
