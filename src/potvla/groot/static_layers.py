"""The pre-norm transformer block that all four of GR00T's stacks share, with fused inference weights.

Activations are matrices with one row per token. The residual stream is float32. A block returns its last update
unadded, so that the addition and the next block's normalization compile to one kernel.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _compile_on_cuda(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles ``function`` with a dynamic row count in its positional tensors: a new length does not recompile."""
    compiled = torch.compile(function, dynamic=False)

    @wraps(function)
    def dispatch(*matrices: Tensor, **constants: Any) -> Any:
        if not matrices[0].is_cuda:
            return function(*matrices, **constants)
        for matrix in matrices:
            torch._dynamo.maybe_mark_dynamic(matrix, 0)
        return compiled(*matrices, **constants)

    return dispatch


class Linear(NamedTuple):
    weight: Tensor
    bias: Tensor | None

    @classmethod
    def from_modules(cls, dtype: torch.dtype, *layers: nn.Linear) -> "Linear":
        """Concatenates the outputs of ``layers``. A single layer that is already in ``dtype`` is not copied."""

        def concatenate(name: str) -> Tensor:
            tensors = [getattr(layer, name).detach().to(dtype) for layer in layers]
            return torch.cat(tensors) if len(tensors) > 1 else tensors[0]

        return cls(concatenate("weight"), None if layers[0].bias is None else concatenate("bias"))

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x.to(self.weight.dtype), self.weight, self.bias)


class Norm(NamedTuple):
    """LayerNorm, or RMSNorm if ``bias`` is None. The parameters are float32."""

    weight: Tensor
    bias: Tensor | None
    eps: float

    @classmethod
    def from_module(cls, module: nn.Module) -> "Norm":
        if not isinstance(module, nn.LayerNorm):
            return cls(module.weight.detach().float(), None, module.variance_epsilon)
        return cls(module.weight.detach().float(), module.bias.detach().float(), module.eps)

    def __call__(self, x: Tensor) -> Tensor:
        if self.bias is None:
            return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps) * self.weight
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


class Block(NamedTuple):
    attention_norm: Norm
    attention_input: Linear
    """Queries, keys and values; only queries in a cross-attention block."""
    attention_output: Linear
    mlp_norm: Norm
    mlp_input: Linear
    """Followed by tanh GELU, or by SwiGLU if it is twice as wide as the input of ``mlp_output``."""
    mlp_output: Linear

    def __call__(self, residual: Tensor, update: Tensor, attend: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the next ``residual`` and ``update``. The hidden state is their sum."""
        residual, x = _add_and_normalize(residual, update, norm=self.attention_norm)
        update = self.attention_output(attend(self.attention_input(x)))
        residual, x = _add_and_normalize(residual, update, norm=self.mlp_norm)
        weight, bias = self.mlp_input
        if len(weight) == 2 * self.mlp_output.weight.shape[1]:
            x = _apply_swiglu(self.mlp_input(x))
        elif x.is_cuda:  # cuBLAS applies the tanh GELU in the product's epilogue. The CPU kernel uses erf instead.
            x = torch._addmm_activation(bias, x, weight.T, use_gelu=True)
        else:
            x = F.gelu(self.mlp_input(x), approximate="tanh")
        return residual, self.mlp_output(x)


class Attention(NamedTuple):
    """Attention over ``batch_size`` sequences of equal length, whose rows are concatenated."""

    batch_size: int
    head_count: int
    head_size: int
    bias: Tensor | None = None
    """From ``make_attention_bias``."""
    is_causal: bool = False

    def attend_to_self(
        self, projected: Tensor, rotary: tuple[Tensor, Tensor] | None = None, head_norm: Norm | None = None
    ) -> Tensor:
        """``projected`` holds the queries, keys and values. ``head_norm`` precedes the rotary embedding."""
        query_width = self.head_count * self.head_size
        key_width = (projected.shape[1] - query_width) // 2
        query_key, value = projected.split((query_width + key_width, key_width), dim=1)
        if rotary is not None:
            query_key = _rotate_heads(projected, *rotary, width=query_width + key_width, norm=head_norm)
        query, key = query_key.split((query_width, key_width), dim=1)
        return self._attend(query, key, value)

    def attend_to_context(self, query: Tensor, key_value: Tensor) -> Tensor:
        return self._attend(query, *key_value.chunk(2, dim=1))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        heads = (
            x.view(self.batch_size, len(x) // self.batch_size, -1, self.head_size).transpose(1, 2)
            for x in (query, key, value)
        )
        output = F.scaled_dot_product_attention(
            *heads, self.bias, is_causal=self.is_causal, enable_gqa=key.shape[1] != query.shape[1]
        )
        return output.transpose(1, 2).reshape(query.shape)


def make_attention_bias(is_valid: Tensor, dtype: torch.dtype) -> Tensor:
    """Converts a key mask (B, K) to an additive bias. Its strides are aligned, or SDPA would pad it at every call."""
    key_count = is_valid.shape[1]
    return torch.where(F.pad(is_valid, (0, -key_count % 16)), 0.0, -torch.inf).to(dtype)[:, None, None, :key_count]


@_compile_on_cuda
def _add_and_normalize(residual: Tensor, update: Tensor, *, norm: Norm) -> tuple[Tensor, Tensor]:
    residual = residual + update
    return residual, norm(residual).to(update.dtype)


@_compile_on_cuda
def _apply_swiglu(gate_and_value: Tensor) -> Tensor:
    gate, value = gate_and_value.chunk(2, dim=1)
    return F.silu(gate) * value


@_compile_on_cuda
def _rotate_heads(projected: Tensor, cos: Tensor, sin: Tensor, *, width: int, norm: Norm | None) -> Tensor:
    """Applies the rotary embedding to the heads in the first ``width`` columns of ``projected``."""
    heads = projected[:, :width].unflatten(1, (-1, cos.shape[1])).float()
    if norm is not None:
        heads = norm(heads)
    first, second = heads.chunk(2, dim=-1)
    rotated = heads * cos[:, None] + torch.cat((-second, first), dim=-1) * sin[:, None]
    return rotated.to(projected.dtype).flatten(1)
