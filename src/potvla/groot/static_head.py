"""GR00T's action head, with or without object tokens, with static shapes and no host synchronization."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from potvla.groot.static_backbone import EncodedPrompt
from potvla.groot.static_layers import Attention, Block, Linear, Norm, make_attention_bias
from potvla.perception.cuda_graphs import autocast_to


class _Embodiment(NamedTuple):
    """One embodiment's layers, from upstream's tables."""

    state_input: Linear
    state_output: Linear
    action_input: Linear
    action_time: Linear
    action_output: Linear
    decoder_input: Linear
    decoder_output: Linear


class _FlowStep(NamedTuple):
    """All that depends only on the flow time. Each adaptive LayerNorm is folded into an affine one."""

    time_encoding: Tensor
    blocks: list[Block]
    output_norm: Norm


class StaticHead:
    """A snapshot of ``head`` that multiplies in ``dtype``."""

    def __init__(self, head: nn.Module, dtype: torch.dtype) -> None:
        self._head, self._dtype, dit = head, dtype, head.model
        self._context_norm = Norm.from_module(head.vlln)
        self._context_blocks = [
            self._convert_block(block, Norm.from_module(block.norm1))
            for block in getattr(head.vl_self_attention, "transformer_blocks", ())
        ]
        self._key_value_layers = {
            index: Linear.from_modules(dtype, block.attn1.to_k, block.attn1.to_v)
            for index, block in enumerate(dit.transformer_blocks)
            if block.cross_attention_dim is not None
        }
        self._output = Linear.from_modules(dtype, dit.proj_out_2)
        self._steps = self._precompute_steps()
        self._get_embodiment = cache(self._select_embodiment)

    def __call__(
        self,
        features: Tensor,
        prompt: EncodedPrompt,
        embodiment_id: int,
        state: Tensor,
        actions: Tensor,
        velocity_scale: Tensor,
        objects: Sequence[Tensor],
    ) -> Tensor:
        """Integrates the flow from the initial ``actions`` (B, horizon, D).

        ``features`` is the backbone's output. ``objects`` holds the tensors of ``tokens.MODEL_KEYS``, or is empty.
        """
        layers, (batch_size, horizon, _) = self._get_embodiment(embodiment_id), actions.shape
        sequence, is_valid = self._embed_sequence(layers, state, objects, horizon)
        prefix_length, config = sequence.shape[1] - horizon, self._head.model.config
        attention = Attention(batch_size, config.num_attention_heads, config.attention_head_dim)
        bias = None if is_valid is None else make_attention_bias(is_valid, self._dtype)
        attend_to_self = attention._replace(bias=bias).attend_to_self
        cross_attentions = self._project_context(self._refine_features(features, prompt), prompt, attention)
        initial_residual = sequence.flatten(0, 1).clone()
        for step in self._steps:
            x = torch.cat((layers.action_input(actions), step.time_encoding.expand(batch_size, horizon, -1)), dim=-1)
            x = layers.action_output(F.silu(layers.action_time(x)))
            residual, update = initial_residual, F.pad(x, (0, 0, prefix_length, 0)).flatten(0, 1).clone()
            for index, block in enumerate(step.blocks):
                residual, update = block(residual, update, cross_attentions.get(index, attend_to_self))
            x = self._output(step.output_norm(residual + update))
            velocity = layers.decoder_output(F.relu(layers.decoder_input(x))).unflatten(0, (batch_size, -1))
            actions = torch.addcmul(actions, velocity[:, prefix_length:], velocity_scale, value=1 / len(self._steps))
        return actions

    def _refine_features(self, features: Tensor, prompt: EncodedPrompt) -> Tensor:
        """Applies upstream's ``process_backbone_output``, with the prompt's padding masked."""
        residual = self._context_norm(features)
        if not self._context_blocks:
            return residual
        config, bias = self._head.vl_self_attention.config, make_attention_bias(prompt.is_valid, self._dtype)
        attention = Attention(len(bias), config.num_attention_heads, config.attention_head_dim, bias)
        update = torch.zeros_like(residual, dtype=self._dtype)
        for block in self._context_blocks:
            residual, update = block(residual, update, attention.attend_to_self)
        return residual + update

    def _project_context(
        self, features: Tensor, prompt: EncodedPrompt, attention: Attention
    ) -> dict[int, partial[Tensor]]:
        """Returns each cross-attention by block index. Its keys and values are the same in every flow step."""
        features = features.to(self._dtype)
        is_valid = prompt.is_valid.flatten()[prompt.text_index].view(attention.batch_size, -1)
        text = features[prompt.text_index], attention._replace(bias=make_attention_bias(is_valid, self._dtype))
        image = features[prompt.image_index], attention
        attentions = {}
        for index, layer in self._key_value_layers.items():
            context, attention = image if index % (2 * self._head.model.attend_text_every_n_blocks) else text
            attentions[index] = partial(attention.attend_to_context, key_value=layer(context))
        return attentions

    def _embed_sequence(
        self, layers: _Embodiment, state: Tensor, objects: Sequence[Tensor], horizon: int
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the state, the objects and the actions' position embeddings, and the key mask if there is one."""
        parts, is_valid = [layers.state_output(F.relu(layers.state_input(state.flatten(1))))[:, None].float()], None
        if objects:
            features, mask, role_ids = objects
            with autocast_to(self._dtype, state.device):
                parts.append(self._head.branch(features, mask.bool(), role_ids).float())
            is_valid = F.pad(mask.bool(), (1, horizon), value=True)
        parts.append(self._head.position_embedding.weight[:horizon].float().expand(len(state), -1, -1))
        return torch.cat(parts, dim=1), is_valid

    def _precompute_steps(self) -> list[_FlowStep]:
        head, dit, count = self._head, self._head.model, self._head.num_inference_timesteps
        buckets = [int(step / count * head.num_timestep_buckets) for step in range(count)]
        timesteps = torch.tensor(buckets, device=head.device)
        with autocast_to(self._dtype, head.device):
            embedding = F.silu(dit.timestep_encoder(timesteps))
            modulations = [block.norm1.linear(embedding).float().chunk(2, dim=1) for block in dit.transformer_blocks]
            output_shift, output_scale = dit.proj_out_1(embedding).float().chunk(2, dim=1)
        encodings = head.action_encoder.pos_encoding(timesteps[:, None]).to(self._dtype)
        steps = [
            _FlowStep(encodings[step], [], Norm(1 + output_scale[step], output_shift[step], dit.norm_out.eps))
            for step in range(count)
        ]
        for module, (scales, shifts) in zip(dit.transformer_blocks, modulations, strict=True):
            norms = [Norm(1 + a, b.clone(), module.norm1.norm.eps) for a, b in zip(scales, shifts, strict=True)]
            block = self._convert_block(module, norms[0])
            for step, norm in zip(steps, norms, strict=True):
                step.blocks.append(block._replace(attention_norm=norm))
        return steps

    def _convert_block(self, block: nn.Module, attention_norm: Norm) -> Block:
        attention, fuse = block.attn1, partial(Linear.from_modules, self._dtype)
        key_value = (attention.to_k, attention.to_v) if block.cross_attention_dim is None else ()
        ones = torch.ones_like(attention_norm.weight)
        is_affine = block.norm3.elementwise_affine
        return Block(
            attention_norm,
            fuse(attention.to_q, *key_value),
            fuse(attention.to_out[0]),
            Norm.from_module(block.norm3) if is_affine else Norm(ones, torch.zeros_like(ones), block.norm3.eps),
            fuse(block.ff.net[0].proj),
            fuse(block.ff.net[2]),
        )

    def _select_embodiment(self, index: int) -> _Embodiment:
        state, action, decoder = self._head.state_encoder, self._head.action_encoder, self._head.action_decoder
        tables = state.layer1, state.layer2, action.W1, action.W2, action.W3, decoder.layer1, decoder.layer2
        return _Embodiment._make(
            Linear(table.W[index].detach().T.to(self._dtype), table.b[index].detach().to(self._dtype))
            for table in tables
        )
