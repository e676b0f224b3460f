"""The local back end, with the real weights of two very small models."""

import json

import pytest

pytest.importorskip("llguidance", reason="needs the local extra")

import numpy as np
import torch

from potvla import PotvlaError
from potvla.language import plan_parser
from potvla.language.local import LocalModel
from potvla.language.model import ChatMessage
from potvla.language.questions import asker


def load(name):
    try:
        return LocalModel(name)
    except PotvlaError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def text_model():
    return load("HuggingFaceTB/SmolLM2-135M-Instruct")


def test_tiny_model_output_matches_schema(text_model):
    schema = plan_parser.build_schema(["ball", "basket"])
    schema["properties"]["subtasks"]["maxItems"] = 2
    subtasks = json.loads(text_model.generate_reply([ChatMessage("user", "Write a poem.")], schema))["subtasks"]
    assert subtasks and all({*subtask["roles"].values()} <= {"ball", "basket"} for subtask in subtasks)


@torch.inference_mode()
def test_prefix_cache_preserves_output(text_model):
    text_model._model.float()
    text_model._cached = []
    rules, turn = ChatMessage("system", "Answer in one word."), ChatMessage("user", "What colour is grass?")
    whole = text_model._read([rules, turn])
    text_model._read([rules, ChatMessage("user", "Count from one to ten, and back again.")])
    assert torch.allclose(text_model._read([rules, turn]), whole, atol=1e-3)


def test_text_model_rejects_image_question(text_model):
    with pytest.raises(PotvlaError, match="only text"):
        asker(text_model)("Is it red?", np.zeros((8, 8, 3), np.uint8))


def test_vision_model_uses_image():
    model = load("HuggingFaceTB/SmolVLM-256M-Instruct")
    model._reader.image_processor.do_image_splitting = False
    schema = {"type": "string", "enum": ["Red", "Blue"]}
    images = [np.full((64, 64, 3), rgb, np.uint8) for rgb in ((230, 0, 0), (0, 0, 230))]
    replies = [
        model.generate_reply([ChatMessage("user", "What color is this? Reply in quotes.", image)], schema)
        for image in images
    ]
    assert replies == ['"Red"', '"Blue"']


def test_directory_without_model_raises(tmp_path):
    with pytest.raises(PotvlaError, match="cannot load"):
        LocalModel(str(tmp_path))
