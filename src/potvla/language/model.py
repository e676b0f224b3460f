"""The language model protocol."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

from potvla.geometry import Array

Schema = dict[str, Any]


class ChatMessage(NamedTuple):
    role: Literal["system", "user", "assistant"]
    text: str
    image: Array | None = None
    """(H, W, 3) RGB."""


class LanguageModel(Protocol):
    supports_images: bool
    """If False, the model ignores the images in messages."""

    def generate_reply(self, messages: Sequence[ChatMessage], schema: Schema) -> str:
        """Return the next message, which should match ``schema`` but is not validated.

        Raise ``PotvlaError`` on failure.
        """
