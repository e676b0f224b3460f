"""LeRobot's GR00T N1.7 action head with the object-token branch (section 3.2 of the paper), at any size."""

from collections.abc import Mapping
from typing import Any

import torch
from lerobot.policies.groot.groot_n1_7 import GR00TN17ActionHead, GR00TN17Config
from torch import Tensor, nn
from transformers import BatchFeature

from potvla import tokens
from potvla.errors import PotvlaError
from potvla.learning.standardise import Standardiser

_EMBEDDINGS_KEY = "object_slots"
_MILLIMETRE_SCALE_FIELDS = (
    "left_hand_offset",
    "right_hand_offset",
    "goal_displacement",
    "container_distance",
    "support_height",
    "alignment",
    "sigma",
)


class ObjectBranch(nn.Module):
    """Projects object slots (B, K, 33) to the DiT's width."""

    def __init__(self, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        knee = torch.zeros(tokens.FEATURES)
        for name in _MILLIMETRE_SCALE_FIELDS:
            knee[tokens.COLUMNS[name]] = 0.015
        self.standardise = Standardiser(knee)
        self.projector = nn.Sequential(
            nn.LayerNorm(tokens.FEATURES),
            nn.Linear(tokens.FEATURES, width),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(width, width),
        )
        self.roles = nn.Embedding(len(tokens.ROLE_IDS) + 1, width)
        self.context = nn.Parameter(0.02 * torch.randn(width))
        nn.init.normal_(self.roles.weight, std=0.1)

    def forward(self, features: Tensor, mask: Tensor, role_ids: Tensor) -> Tensor:
        features = torch.where(mask[..., None], features, 0.0)
        confidence, visible = (features[..., tokens.COLUMNS[name]] for name in ("confidence", "visibility"))
        # The gate comes after the projector, whose LayerNorm would cancel it.
        gate = confidence.clamp(0.0, 1.0).sqrt() * (0.9 + 0.1 * visible)
        projected = self.projector(self.standardise(features).to(self.projector[1].weight.dtype))
        return gate.to(projected.dtype) * projected + self.roles(role_ids * mask) + self.context


class ObjectTokenHead(GR00TN17ActionHead):
    """The DiT's sequence becomes state, objects, actions. The loss is upstream's own.

    With ``uses_tokens`` off there is no branch, and upstream's path is unchanged.
    """

    branch: ObjectBranch | None

    def __init__(self, config: GR00TN17Config, uses_tokens: bool = True) -> None:
        super().__init__(config)
        self.branch = None
        if uses_tokens:
            self._add_branch()

    @classmethod
    def attach_object_branch(cls, head: GR00TN17ActionHead) -> "ObjectTokenHead":
        """Adds a branch to a loaded upstream head, in place: a second copy of its weights may not fit in memory."""
        head.__class__, dtype, device = cls, head.dtype, head.device
        head._add_branch()
        head.branch.to(device).projector.to(dtype)
        return head

    def prepare_input(self, batch: dict[str, Any]) -> BatchFeature:
        """Embeds the objects here, before upstream casts the batch to a dtype that may not resolve millimetres."""
        if self.branch is not None:
            batch = batch | {_EMBEDDINGS_KEY: self._embed_objects(batch)}
        return super().prepare_input(batch)

    def forward(self, backbone_output: BatchFeature, action_input: BatchFeature) -> BatchFeature:
        self._store_objects(action_input)
        return super().forward(backbone_output, action_input)

    def get_action(
        self, backbone_output: BatchFeature, action_input: BatchFeature, *args: Any, **kwargs: Any
    ) -> BatchFeature:
        self._store_objects(action_input)
        return super().get_action(backbone_output, action_input, *args, **kwargs)

    def _add_branch(self) -> None:
        self.branch = ObjectBranch(self.config.input_embedding_dim)
        self.model.register_forward_pre_hook(self._insert_object_tokens, with_kwargs=True)
        for block in self.model.transformer_blocks:
            if block.cross_attention_dim is None:  # Upstream gives self-attention no mask.
                block.register_forward_pre_hook(self._mask_padding, with_kwargs=True)

    def _embed_objects(self, inputs: Mapping[str, Any]) -> Tensor:
        if missing := [key for key in tokens.MODEL_KEYS if key not in inputs]:
            raise PotvlaError(f"the head takes object tokens, but its input lacks {', '.join(missing)}")
        features, mask, role_ids = (inputs[key] for key in tokens.MODEL_KEYS)
        assert self.branch is not None
        return self.branch(features, mask.bool(), role_ids)

    def _store_objects(self, inputs: BatchFeature) -> None:
        """Keeps the embeddings until the next call: gradient checkpointing reruns the blocks in the backward pass."""
        if self.branch is not None:
            embeddings = inputs[_EMBEDDINGS_KEY] if _EMBEDDINGS_KEY in inputs else self._embed_objects(inputs)
            self._objects = embeddings, inputs["object_token_mask"].bool()

    def _insert_object_tokens(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """Upstream reads its actions from the sequence's end, so objects can be inserted after the state."""
        sequence, objects = kwargs["hidden_states"], self._objects[0]
        extended = torch.cat([sequence[:, :1], objects.to(sequence.dtype), sequence[:, 1:]], dim=1)
        return args, {**kwargs, "hidden_states": extended}

    def _mask_padding(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        mask = self._objects[1]
        action_count = args[0].shape[1] - 1 - mask.shape[1]
        return args, {**kwargs, "attention_mask": nn.functional.pad(mask, (1, action_count), value=True)}
