"""Builds the small network's inputs, for both collection and inference."""

import re

import cv2
import numpy as np

from potvla.geometry import Array
from potvla.observation import SIDES
from potvla.plan.vocabulary import Role
from potvla.robots.g1.model import description
from potvla.runtime.protocols import PolicyInput
from potvla.tokens import get_model_inputs

IMAGE_SIZE = (48, 36)
STATE_SIZE = 28
WORDS = 8


def build_network_inputs(policy_input: PolicyInput) -> dict[str, Array]:
    """Return the image, the state and, if there are tokens, their three arrays."""
    parts = []
    for side in SIDES:
        hand = policy_input.hands[side]
        grip = (
            description.compute_hand_closure(policy_input.joints, side),
            description.compute_hand_closure(policy_input.command.joints, side),
            hand.holding,
        )
        parts += [hand.T_base_hand[:3, 3], hand.T_base_hand[:3, 0], hand.T_base_hand[:3, 1], np.array(grip)]
    return {
        "image": cv2.resize(policy_input.color, IMAGE_SIZE, interpolation=cv2.INTER_AREA),
        "state": np.concatenate([*parts, policy_input.joints[:3], [policy_input.command.base_height]]).astype(
            np.float32
        ),
        **(get_model_inputs(policy_input.tokens) if policy_input.tokens else {}),
    }


def tokenize_prompt(prompt: str) -> list[str]:
    """Return the prompt's words, each prefixed with its role, because the network ignores word order."""
    verb, *rest = re.findall(r"\w+", prompt.lower()) or [""]
    marked, role = [verb], Role.TARGET.value
    for word in rest:
        if word in tuple(Role):
            role = word
        else:
            marked.append(f"{role}:{word}")
    return marked


def encode_prompt(prompt: str, vocabulary: list[str]) -> Array:
    """Return (WORDS,) IDs from 1, padded with 0. Words outside ``vocabulary`` are dropped."""
    ids = [vocabulary.index(word) + 1 for word in tokenize_prompt(prompt) if word in vocabulary][:WORDS]
    return np.array(ids + [0] * (WORDS - len(ids)), np.int64)
