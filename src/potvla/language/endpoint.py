"""A model behind an OpenAI-compatible endpoint."""

import base64
import json
import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from potvla.concurrency import run_in_thread
from potvla.errors import PotvlaError, needs_extra
from potvla.language.model import ChatMessage, Schema
from potvla.recording.images import encode_color

with needs_extra("llm"):
    import openai

KEY = "OPENAI_API_KEY"
_MIN_SECRET_LENGTH = 6
"""A shorter key is a placeholder, such as vLLM's EMPTY, and redacting it would garble ordinary words."""
_INCOMPLETE_CAUSES = {
    "length": "the reply was cut off at the model's token limit",
    "content_filter": "the server's content filter withheld the reply",
}


class Endpoint:
    """An OpenAI-compatible model. ``timeout_s`` covers one reply, including two retries on 429, 5xx or disconnect."""

    def __init__(self, url: str, model: str, timeout_s: float = 60.0, supports_images: bool = True) -> None:
        self._url, self._model, self._timeout_s, self.supports_images = (
            _validate_url(url),
            model,
            timeout_s,
            supports_images,
        )
        self._rejected_options: set[str] = set()
        self._key = os.environ.get(KEY, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise PotvlaError(f"{KEY}: expected one line of ASCII")
        if not 0 < timeout_s <= 86_400:
            raise PotvlaError(f"--timeout: expected seconds, above 0 and up to a day, got {timeout_s:g}")

    def generate_reply(self, turns: Sequence[ChatMessage], schema: Schema) -> str:
        messages = [self._message(message) for message in turns]
        try:
            with openai.OpenAI(base_url=self._url, api_key=self._key or "none", timeout=self._timeout_s) as client:
                # The client's timeout applies per read, so it would not end a slow response.
                body = run_in_thread(lambda: self._post(client, messages, schema)).result(self._timeout_s)
        except (TimeoutError, openai.APITimeoutError):
            raise self._error(f"no reply within {self._timeout_s:g} s; --timeout allows more") from None
        except openai.APIStatusError as error:
            hint = f" (the key is read from {KEY})" if error.status_code in (401, 403) else ""
            raise self._error(f"HTTP {error.status_code}{hint}: {error.response.text}") from None
        except (openai.OpenAIError, ValueError) as error:
            raise self._error(f"cannot connect: {error.__cause__ or error}") from None
        try:
            choice = json.loads(body)["choices"][0]
            refusal, content = choice["message"].get("refusal"), choice["message"].get("content") or ""
            text = content if isinstance(content, str) else "".join(part["text"] for part in content)
            cause = _INCOMPLETE_CAUSES.get(choice.get("finish_reason"))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self._error(f"expected a chat completion, got: {body or 'nothing'}") from None
        if refusal or cause:
            raise self._error(f"the model refused: {refusal}" if refusal else str(cause))
        return self._hide_key(text)

    def _post(self, client: openai.OpenAI, messages: list[Any], schema: Schema) -> str:
        """Some servers reject an option. It is then left out, also from later requests."""
        json_schema = {"name": "reply", "schema": schema} | ({"strict": True} if _is_strict(schema) else {})
        options: dict[str, Any] = {
            "temperature": 0,
            "response_format": {"type": "json_schema", "json_schema": json_schema},
        }
        rejected = set(self._rejected_options)
        while True:
            sent = {name: value for name, value in options.items() if name not in rejected}
            try:
                reply = client.chat.completions.with_raw_response.create(model=self._model, messages=messages, **sent)
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                if not sent:
                    raise
                rejected |= {name for name in sent if name in error.response.text} or set(sent)
            else:
                self._rejected_options = rejected
                return reply.text

    def _message(self, message: ChatMessage) -> dict[str, Any]:
        if message.image is None or not self.supports_images:
            return {"role": message.role, "content": message.text}
        url = f"data:image/jpeg;base64,{base64.b64encode(encode_color(message.image, 90)).decode()}"
        parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": message.text}]
        return {"role": message.role, "content": parts}

    def _hide_key(self, text: str) -> str:
        """Redact the API key, which servers may echo."""
        return text.replace(self._key, "[key]") if len(self._key) >= _MIN_SECRET_LENGTH else text

    def _error(self, cause: str) -> PotvlaError:
        return PotvlaError(" ".join(self._hide_key(f"{self._url}: {cause}").split())[:500])


def _is_strict(node: Any) -> bool:
    """Return whether OpenAI can enforce the schema: each object must be closed, and require all its properties."""
    if isinstance(node, list):
        return all(map(_is_strict, node))
    if not isinstance(node, dict):
        return True
    is_closed = node.get("additionalProperties") is False and {*node.get("required", ())} == {
        *node.get("properties", ())
    }
    return (node.get("type") != "object" or is_closed) and all(map(_is_strict, node.values()))


def _validate_url(url: str) -> str:
    """Return ``url`` if it is valid. The error omits the URL, which may contain a secret."""
    try:
        parts = urlsplit(url)
        usable = url.isprintable() and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise PotvlaError("--endpoint: expected a URL such as http://localhost:8000/v1")
    if "@" in parts.netloc or parts.query:
        raise PotvlaError(f"--endpoint: expected a URL with no password or query; a key goes in {KEY}")
    return url
