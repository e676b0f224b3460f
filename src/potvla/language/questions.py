"""Adapts a language model to the ``ask`` predicate."""

import re

from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.language.model import ChatMessage, LanguageModel
from potvla.language.plan_parser import extract_json_objects
from potvla.predicates.vlm import VlmCallback

_SCHEMA = {
    "type": "object",
    "properties": {"answer": {"type": "string", "enum": ["yes", "no", "unclear"]}},
    "required": ["answer"],
    "additionalProperties": False,
}
_FORM = 'Reply in JSON: {"answer": "yes"}, {"answer": "no"} or, if the image does not show it, {"answer": "unclear"}.'


def asker(model: LanguageModel) -> VlmCallback:
    def ask(question: str, image: Array) -> bool | None:
        if not model.supports_images:
            raise PotvlaError("the model reads only text")
        return _parse_yes_no(model.generate_reply([ChatMessage("user", f"{question}\n{_FORM}", image)], _SCHEMA))

    return ask


def _parse_yes_no(reply: str) -> bool | None:
    """Return True or False for an unqualified yes or no, and None for any other reply."""
    answers = [str(found["answer"]) for found in extract_json_objects(reply) if "answer" in found] or [reply]
    words = {word for answer in answers for word in re.findall(r"[\w?]+", answer.lower())}
    return True if words in ({"yes"}, {"true"}) else False if words in ({"no"}, {"false"}) else None
