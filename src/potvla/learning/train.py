"""Trains the small policy on a CPU. An interrupted run resumes from its last save, deterministically."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from potvla.errors import PotvlaError
from potvla.files import write_atomic
from potvla.learning.config import TrainingConfig
from potvla.learning.dataset import Demonstrations
from potvla.learning.export import to_onnx
from potvla.learning.network import PolicyNetwork
from potvla.policies.checkpoint import METADATA_FILE, NETWORK_FILE, CheckpointMetadata

STATE = "training.safetensors"
_SAVE_EVERY, _WARM_UP, _WORD_DROPOUT = 250, 100, 0.1


class Trainer:
    """``start`` is the directory of another run, which supplies the initial weights and statistics."""

    def __init__(
        self, data: Demonstrations, config: TrainingConfig, directory: Path, start: Path | None = None
    ) -> None:
        if min(config.steps, config.batch, config.learning_rate) <= 0 or config.width % 8 or config.layers < 4:
            raise PotvlaError("expected positive steps, batch and learning rate, a width in eights, 4 layers or more")
        self._config, self._directory = config, directory
        self._data = {key: torch.from_numpy(array) for key, array in data.arrays.items()}
        made_by = asdict(config) | {"episodes": data.episodes, "samples": len(data), "continued": start is not None}
        self._metadata = CheckpointMetadata(
            uses_tokens=config.tokens, vocabulary=data.vocabulary, seconds=data.seconds, training=made_by
        )
        torch.manual_seed(config.seed)
        actions = self._data["action"].flatten(0, 1)
        varying = (actions - actions[0]).abs().amax(dim=0) > 1e-5
        self.network = PolicyNetwork(config.width, config.layers, len(data.vocabulary), varying, config.tokens)
        self.network.fit_statistics(self._data)
        self._optimisers = _optimisers(self.network)
        self.step = 0
        if (directory / STATE).exists():
            self._resume()
        elif start:
            self._load_weights(start / STATE)
        # Exports exist only after the last step: earlier ones are foreign, and later ones may have been edited.
        self._exported = [name for name in (NETWORK_FILE, METADATA_FILE) if (directory / name).exists()]
        if self._exported and (self.step < config.steps or NETWORK_FILE not in self._exported):
            why = "this run did not write it, and will not replace it; remove it or choose another --out"
            raise PotvlaError(f"{directory / self._exported[0]}: {why}")

    def iter_losses(self) -> Iterator[float]:
        """Yields the loss of each remaining step, and exports after the last."""
        config = self._config
        self.network.train()
        # Half precision is faster only where the CPU has instructions for it.
        half = torch.cpu.get_capabilities().get("avx512_bf16", False)
        while self.step < config.steps:
            torch.manual_seed(config.seed * 2**32 + self.step)
            left = 1 - self.step / config.steps
            rate = config.learning_rate * min(
                (self.step + 1) / min(_WARM_UP, config.steps / 10), 1.0, left / 0.7 + 0.01
            )
            # At a dozen tokens, plain attention is quicker than the fused kernel.
            with torch.autocast("cpu", torch.bfloat16, enabled=half), sdpa_kernel(SDPBackend.MATH):
                loss = self.network.compute_loss(self._batch())
            self.network.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
            for optimiser in self._optimisers:
                optimiser.param_groups[0]["lr"] = rate
                optimiser.step()
            self.step += 1
            if self.step % _SAVE_EVERY == 0 or self.step == config.steps:
                self.save_state()
            yield loss.item()
        if NETWORK_FILE not in self._exported:
            write_atomic(self._directory / NETWORK_FILE, to_onnx(self.network.eval()))
        if METADATA_FILE not in self._exported:
            write_atomic(self._directory / METADATA_FILE, self._metadata.model_dump_json(indent=2).encode() + b"\n")

    def save_state(self) -> None:
        tensors = {f"network.{name}": value for name, value in self.network.state_dict().items()}
        for which, optimiser in enumerate(self._optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser.{which}.{index}.{name}": value for name, value in state.items()}
        file_metadata = {"step": str(self.step), "card": self._metadata.model_dump_json()}
        write_atomic(
            self._directory / STATE,
            safetensors.torch.save({k: v.contiguous() for k, v in tensors.items()}, file_metadata),
        )

    def _batch(self) -> dict[str, Tensor]:
        chosen = torch.randint(len(self._data["action"]), (self._config.batch,))
        batch = {key: values[chosen] for key, values in self._data.items()}
        # Word dropout, except for the verb, because users phrase their queries differently.
        batch["words"][:, 1:] *= torch.rand(batch["words"][:, 1:].shape) > _WORD_DROPOUT
        return batch

    def _load_weights(self, path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
        try:
            with safetensors.safe_open(path, "pt") as file:
                tensors, file_metadata = {key: file.get_tensor(key) for key in file.keys()}, file.metadata()  # noqa: SIM118
            if json.loads(file_metadata["card"])["vocabulary"] != self._metadata.vocabulary:
                raise PotvlaError(f"{path}: the checkpoint's vocabulary differs from this data's")
            weights = {key.removeprefix("network."): v for key, v in tensors.items() if key.startswith("network.")}
            self.network.load_state_dict(weights)
        except (OSError, RuntimeError, KeyError, TypeError, safetensors.SafetensorError) as error:
            raise PotvlaError(f"{path}: expected the state of a run with this network's size: {error!s:.200}") from None
        return tensors, file_metadata

    def _resume(self) -> None:
        path = self._directory / STATE
        tensors, file_metadata = self._load_weights(path)
        before = json.loads(file_metadata["card"])["training"]
        if changed := [f"{k} was {before[k]}" for k, value in self._metadata.training.items() if before[k] != value]:
            raise PotvlaError(f"{path}: another run is saved here ({', '.join(changed)}); use --start and a new --out")
        self.step = int(file_metadata["step"])
        for which, optimiser in enumerate(self._optimisers):
            state = optimiser.state_dict()
            for key, value in tensors.items():
                if key.startswith(f"optimiser.{which}."):
                    _, _, index, name = key.split(".")
                    state["state"].setdefault(int(index), {})[name] = value
            optimiser.load_state_dict(state)


def _optimisers(network: PolicyNetwork) -> list[torch.optim.Optimizer]:
    """Return Muon for the transformer's matrices, where it converges faster, and AdamW for the rest."""
    matrices = [p for p in network.head.model.transformer_blocks.parameters() if p.ndim == 2]
    rest = [p for p in network.parameters() if not any(p is matrix for matrix in matrices)]
    return [
        torch.optim.Muon(matrices, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, betas=(0.9, 0.98), weight_decay=0.02, fused=True),
    ]
