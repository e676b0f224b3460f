"""OpenAI's refusals, finish reasons, strict schemas and unsupported options."""

import json

import pytest
from mock_llm_server import serving

from potvla import PotvlaError
from potvla.language.endpoint import Endpoint
from potvla.language.model import ChatMessage

MESSAGES = [ChatMessage("user", "Is it done?")]
CLOSED_SCHEMA = {"type": "object", "properties": {"a": {}}, "required": ["a"], "additionalProperties": False}


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"message": {"content": None, "refusal": "I cannot help."}}, "refused: I cannot help"),
        ({"message": {"content": '{"a'}, "finish_reason": "length"}, "token limit"),
        ({"message": {"content": None}, "finish_reason": "content_filter"}, "content filter"),
    ],
)
def test_incomplete_reply_names_its_cause(choice, cause):
    with serving(json.dumps({"choices": [choice]}).encode()) as server, pytest.raises(PotvlaError, match=cause):
        Endpoint(server.url, "mock").generate_reply(MESSAGES, CLOSED_SCHEMA)
    assert len(server.requests) == 1


def test_only_a_closed_schema_is_strict():
    with serving("{}") as server:
        for schema in (CLOSED_SCHEMA, CLOSED_SCHEMA | {"properties": {"a": {"type": "object"}}}):
            Endpoint(server.url, "mock").generate_reply(MESSAGES, schema)
    assert [request["response_format"]["json_schema"].get("strict") for request in server.requests] == [True, None]


def test_rejected_temperature_is_dropped_once_and_the_schema_stays(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "temperature")  # The mock's error message echoes the key.
    with serving(400, "{}") as server:
        endpoint = Endpoint(server.url, "mock")
        assert [endpoint.generate_reply(MESSAGES, CLOSED_SCHEMA) for _ in range(2)] == ["{}", "{}"]
    options = [("temperature" in request, "response_format" in request) for request in server.requests]
    assert options == [(True, True), (False, True), (False, True)]
