"""The paper's four variants: with or without object tokens, and with or without the verifier."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from potvla.bench.names import VARIANTS, Variant
from potvla.errors import PotvlaError, needs_extra
from potvla.policies.checkpoint import SHIPPED, SHIPPED_DIRECT
from potvla.policies.onnx_policy import OnnxPolicy
from potvla.runtime.protocols import Policy

if TYPE_CHECKING:
    from potvla.policies.remote.clients import PolicyClient

_WITH_TOKENS = ("full", "tokens")
_load = cache(OnnxPolicy)


class VariantPolicy(NamedTuple):
    policy: Policy
    schedule: dict[str, float] | None
    """Subtask durations in seconds, for the variants without a verifier."""


def load_variant(variant: Variant, checkpoint: str | None = None) -> VariantPolicy:
    policy = _open(checkpoint or str(SHIPPED if variant in _WITH_TOKENS else SHIPPED_DIRECT))
    if policy.info.uses_tokens != (variant in _WITH_TOKENS):
        takes, fitting = ("needs", "full") if policy.info.uses_tokens else ("would drop", "verifier")
        raise PotvlaError(
            f"--variant {variant} does not fit {checkpoint}, which {takes} object tokens; use --variant {fitting}"
        )
    return VariantPolicy(policy, None if variant in ("full", "verifier") else policy.info.seconds)


def get_compatible_variants(checkpoint: str | None) -> tuple[Variant, ...]:
    """Return the two variants that ``checkpoint`` supports, or all four for the shipped checkpoints."""
    return tuple(v for v in VARIANTS if not checkpoint or (v in _WITH_TOKENS) == _open(checkpoint).info.uses_tokens)


def _open(checkpoint: str) -> "OnnxPolicy | PolicyClient":
    if "://" not in checkpoint:
        return _load(Path(checkpoint))
    with needs_extra("remote"):
        from potvla.policies.remote.clients import connect_policy

    return connect_policy(checkpoint)
