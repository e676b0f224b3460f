"""Persistent 3D object tokens (section 3.2 of the paper): the active subtask's roles as a fixed tensor."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, TypedDict

import numpy as np

from potvla.geometry import Array, subtract_vectors
from potvla.memory import box_relations
from potvla.memory.snapshot import ObjectState, Snapshot
from potvla.observation import SIDES
from potvla.plan.vocabulary import Role

SLOTS = 8
FIELDS = {
    "visibility": 1,
    "confidence": 1,
    "image_box": 4,  # left, top, right, bottom as shares of the image
    "centroid": 3,
    "extent": 3,  # the longer side, the shorter side, the height
    "orientation": 3,  # of the longer side: cos and sin of twice its yaw, times how oblong it is; then roundness
    "left_hand_offset": 3,  # from the hand to the centroid
    "right_hand_offset": 3,
    "goal_displacement": 3,  # from the centroid to that of the destination, or else the support or reference
    "container_distance": 1,  # how far outside the destination; negative inside
    "support_height": 1,  # of its foot above the goal's top
    "alignment": 1,  # from the goal's centroid, seen from above
    "containment": 1,
    "partner_distance": 1,
    "held": 2,  # by the left hand, by the right
    "age": 1,  # seconds since it was seen
    "sigma": 1,  # of the centroid, from tracking alone: without calibration and unseen faces
}
"""The features of a slot, with their widths. Metres in the base frame; what is not known is 0."""
FEATURES = sum(FIELDS.values())
COLUMNS = {
    name: slice(end - width, end)
    for (name, width), end in zip(FIELDS.items(), accumulate(FIELDS.values()), strict=True)
}
ROLE_IDS = {role: index for index, role in enumerate(Role, start=1)}
"""0 is padding."""
MODEL_KEYS = ("object_x_t_obj", "object_token_mask", "object_role_ids")
"""What a model calls the features, the mask and the role ids."""
SCHEMA = 1
"""Changes whenever a feature's meaning does, so that a checkpoint can refuse tokens that it was not trained on."""

_MAX_AGE_S = 10.0


class Tokens(TypedDict):
    x_t_obj: Array
    """(8, 33) float32"""
    token_mask: Array
    """(8,) bool, true for a slot in use"""
    role_ids: Array
    """(8,) int64"""
    metadata: dict[str, Any]


def get_model_inputs(payload: Tokens) -> dict[str, Array]:
    return dict(zip(MODEL_KEYS, (payload["x_t_obj"], payload["token_mask"], payload["role_ids"]), strict=True))


def tokenize(snapshot: Snapshot, roles: Mapping[Role, Sequence[str]]) -> Tokens:
    """Slots follow the order of ``Role``, then of a role's objects. An object that is unseen keeps its slot."""
    states = [(role, snapshot.objects[name]) for role in Role for name in roles.get(role, ())]
    first = dict(reversed(states))
    goal = next((first[role] for role in (Role.DESTINATION, Role.SUPPORT, Role.REFERENCE) if role in first), None)
    features, role_ids = np.zeros((SLOTS, FEATURES), np.float32), np.zeros(SLOTS, np.int64)
    for slot, (role, state) in enumerate(states):
        role_ids[slot] = ROLE_IDS[role]
        for name, value in _compute_features(state, snapshot, goal, first.get(Role.HANDOVER_PARTNER)).items():
            features[slot, COLUMNS[name]] = value
    metadata = {"schema": SCHEMA, "t": snapshot.t, "objects": [state.name for _, state in states]}
    return Tokens(x_t_obj=features, token_mask=role_ids > 0, role_ids=role_ids, metadata=metadata)


def _compute_features(
    state: ObjectState, snapshot: Snapshot, goal: ObjectState | None, partner: ObjectState | None
) -> dict[str, Any]:
    box = state.box
    if box is None:
        return {}
    first, second, height = box.sides
    longer, shorter, yaw = (first, second, box.yaw) if first >= second else (second, first, box.yaw + math.pi / 2)
    oblong = (longer - shorter) / max(longer, 1e-6)
    features = {
        "visibility": state.visible,
        "confidence": state.confidence,
        "image_box": state.image_box or 0,
        "centroid": box.xyz,
        "extent": (longer, shorter, height),
        "orientation": (oblong * math.cos(2 * yaw), oblong * math.sin(2 * yaw), state.round),
        "held": [side in state.held_by for side in SIDES],
        "age": min(state.age, _MAX_AGE_S),
        "sigma": state.tracking_sigma,
    }
    for side, hand in snapshot.hands.items():
        features[f"{side}_hand_offset"] = subtract_vectors(box.xyz, hand.T_base_hand[:3, 3].tolist())
    if goal and goal.box and goal is not state:
        outside = box_relations.compute_containment_distance(box, goal.box, goal.round)
        features |= {
            "goal_displacement": subtract_vectors(goal.box.xyz, box.xyz),
            "container_distance": outside,
            "support_height": box.bottom - goal.box.top,
            "alignment": box_relations.compute_horizontal_distance(box, goal.box),
            "containment": outside <= 0,
        }
    if partner and partner.box and partner is not state:
        features["partner_distance"] = box_relations.compute_center_to_box_distance(box, partner.box)
    return features
