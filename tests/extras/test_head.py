"""The object-token branch against LeRobot's own head."""

import pytest

pytest.importorskip("lerobot", reason="needs the train extra")

import torch
from lerobot.policies.groot.groot_n1_7 import GR00TN17ActionHead
from transformers import BatchFeature

from potvla import PotvlaError
from potvla.learning.head import ObjectTokenHead
from potvla.learning.network import PolicyNetwork, make_head_config
from potvla.learning.standardise import Standardiser
from potvla.tokens import COLUMNS

CONFIG = make_head_config(width=32, layers=4, action_size=5)


def make_inputs(**changes):
    torch.manual_seed(1)
    backbone_output = {
        "backbone_features": torch.randn(2, 6, CONFIG.backbone_embedding_dim),
        "backbone_attention_mask": torch.ones(2, 6, dtype=torch.bool),
        "image_mask": (torch.arange(6) < 4).expand(2, 6),
    }
    role_ids = torch.tensor([[1, 2, 0, 0, 0, 0, 0, 0], [1, 2, 4, 0, 0, 0, 0, 0]])
    action_input = {
        "state": torch.randn(2, 1, CONFIG.max_state_dim),
        "embodiment_id": torch.zeros(2, dtype=torch.long),
        "object_x_t_obj": torch.rand(2, 8, 33),
        "object_token_mask": role_ids > 0,
        "object_role_ids": role_ids,
    }
    return BatchFeature(backbone_output), BatchFeature(action_input | changes)


def predict_actions(head, **changes):
    return head.eval().get_action(*make_inputs(**changes))["action_pred"]


def compute_loss(head):
    return head.train()(*make_inputs(action=torch.ones(2, 4, 5), action_mask=torch.ones(2, 4, 5)))["loss"]


@pytest.fixture
def head():
    torch.manual_seed(0)
    return ObjectTokenHead(CONFIG)


def test_tokens_off_equals_upstream():
    upstream, head = GR00TN17ActionHead(CONFIG), ObjectTokenHead(CONFIG, uses_tokens=False)
    head.load_state_dict(upstream.state_dict())
    assert torch.equal(predict_actions(head), predict_actions(upstream)) and torch.equal(
        compute_loss(head), compute_loss(upstream)
    )


def test_all_slots_padded_matches_upstream(head):
    upstream = GR00TN17ActionHead(CONFIG)
    upstream.load_state_dict({key: value for key, value in head.state_dict().items() if not key.startswith("branch.")})
    torch.testing.assert_close(
        predict_actions(head, object_token_mask=torch.zeros(2, 8, dtype=torch.bool)), predict_actions(upstream)
    )


def test_small_network_head_matches_upstream():
    small, upstream = PolicyNetwork(32, 4, 3, torch.arange(21) < 5, uses_tokens=False).head, GR00TN17ActionHead(CONFIG)
    upstream.load_state_dict(small.state_dict())
    torch.testing.assert_close(predict_actions(small), predict_actions(upstream))


def test_padded_slots_are_ignored(head):
    action_input = make_inputs()[1]
    padding = ~action_input["object_token_mask"]
    invalid = {"object_x_t_obj": action_input["object_x_t_obj"].masked_fill(padding[..., None], torch.nan)}
    assert torch.equal(
        predict_actions(head, **invalid, object_role_ids=action_input["object_role_ids"].masked_fill(padding, 3)),
        predict_actions(head),
    )


def test_position_and_role_change_actions(head):
    action_input = make_inputs()[1]
    action_input["object_x_t_obj"][:, 0, COLUMNS["centroid"]] += 0.2
    assert (
        predict_actions(head, object_x_t_obj=action_input["object_x_t_obj"]) - predict_actions(head)
    ).abs().max() > 1e-6
    assert (
        predict_actions(head, object_role_ids=action_input["object_role_ids"][:, [1, 0, 2, 3, 4, 5, 6, 7]])
        - predict_actions(head)
    ).abs().max() > 1e-6


def test_zero_confidence_gates_features(head):
    first, second = torch.rand(2, 2, 8, 33)
    first[..., COLUMNS["confidence"]] = second[..., COLUMNS["confidence"]] = 0
    assert torch.equal(predict_actions(head, object_x_t_obj=first), predict_actions(head, object_x_t_obj=second))


def test_sequence_order(head):
    sequences = []
    head.model.transformer_blocks[0].register_forward_pre_hook(lambda _, args: sequences.append(args[0]))
    predict_actions(head)
    action_input = make_inputs()[1]
    objects = head.branch(
        action_input["object_x_t_obj"], action_input["object_token_mask"], action_input["object_role_ids"]
    )
    assert sequences[0].shape[1] == 1 + 8 + 4 and torch.equal(sequences[0][:, 1:9], objects)


def test_action_loss_trains_branch(head):
    compute_loss(head).backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in head.branch.parameters())


def test_missing_tokens_raise(head):
    backbone_output, action_input = make_inputs()
    del action_input["object_role_ids"]
    with pytest.raises(PotvlaError, match="object_role_ids"):
        head.get_action(backbone_output, action_input)


def test_standardiser_round_trip_with_constant_feature():
    samples = torch.randn(500, 3) * torch.tensor([0.1, 5.0, 0.0]) + 0.2
    standardiser = Standardiser(torch.tensor([0.01, 0.0, 0.0]))
    standardiser.fit_statistics(samples)
    standard = standardiser(samples)
    assert standard.std(dim=0).tolist() == pytest.approx([1, 1, 0], abs=0.01)
    torch.testing.assert_close(standardiser.restore_values(standard), samples, atol=1e-4, rtol=1e-4)
