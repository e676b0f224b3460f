"""Upstream's processors, with cached encoding and without depth images, which they would treat as colour cameras."""

from copy import copy
from dataclasses import dataclass, field
from typing import Any

from lerobot.lerobot_types import EnvTransition, TransitionKey
from lerobot.policies.groot import processor_groot
from lerobot.policies.groot.utils import read_json
from lerobot.processor import DataProcessorPipeline, ProcessorStep, ProcessorStepRegistry

from potvla.data.monitor_setup import parse_setup
from potvla.groot.configuration_potvla import PotvlaConfig
from potvla.groot.encode_step import CachedEncodeStep
from potvla.groot.relative_actions import align_state, needs_alignment
from potvla.plugins.live_monitor import override_setup
from potvla.plugins.token_step import ObjectTokenStep, RecordActionStep


@dataclass
@ProcessorStepRegistry.register(name="potvla_drop_depth")
class DropDepthStep(ProcessorStep):
    keys: list[str] = field(default_factory=list)

    def __call__(self, transition: EnvTransition) -> EnvTransition:
        observation = transition.get(TransitionKey.OBSERVATION) or {}
        return {**transition, TransitionKey.OBSERVATION: self._drop_keys(observation)}

    def transform_features(self, features: dict[Any, dict[str, Any]]) -> dict[Any, dict[str, Any]]:
        return {kind: self._drop_keys(entries) for kind, entries in features.items()}

    def get_config(self) -> dict[str, Any]:
        return {"keys": self.keys}

    def _drop_keys(self, entries: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in entries.items() if key not in self.keys}


def make_potvla_pre_post_processors(config: PotvlaConfig, dataset_stats: Any = None, dataset_meta: Any = None) -> Any:
    dataset_meta = dataset_meta or getattr(config, "_runtime_dataset_meta", None)
    base_directory, local_config, steps = config.get_base_directory(), copy(config), [DropDepthStep(config.depth_keys)]
    local_config.base_model_path = str(base_directory)
    if dataset_meta is not None and needs_alignment(config):
        align_step, dataset_stats, dataset_meta = align_state(local_config, dataset_meta)
        steps.append(align_step)
    preprocessor, postprocessor = processor_groot.make_groot_pre_post_processors(
        local_config, dataset_stats, dataset_meta
    )
    preprocessor.steps = [preprocessor.steps[0], *steps, *preprocessor.steps[1:]]
    for step in preprocessor.steps:
        if isinstance(step, processor_groot.GrootN17VLMEncodeStep):  # Upstream assumes its default tokenizer.
            step.model_name = read_json(base_directory / "config.json").get("model_name", step.model_name)
    _replace_encode_step(preprocessor, config)
    _replace_token_steps(preprocessor, postprocessor, config)
    return preprocessor, postprocessor


def make_potvla_pre_post_processors_from_pretrained(config: PotvlaConfig, **kwargs: Any) -> Any:
    if str(kwargs["pretrained_path"]) == config.base_model_path:  # NVIDIA's checkpoints contain no pipeline.
        processors = make_potvla_pre_post_processors(config, kwargs["dataset_stats"], kwargs["dataset_meta"])
        rename = (kwargs["preprocessor_overrides"] or {}).get("rename_observations_processor", {})
        processors[0].steps[0].rename_map = rename.get("rename_map", {})
        return processors
    preprocessor, postprocessor = processor_groot.make_groot_pre_post_processors_from_pretrained(config, **kwargs)
    _replace_encode_step(preprocessor, config)
    _replace_token_steps(preprocessor, postprocessor, config)
    return preprocessor, postprocessor


def _replace_encode_step(preprocessor: DataProcessorPipeline, config: PotvlaConfig) -> None:
    if config.static_inference is not False:
        preprocessor.steps = [
            CachedEncodeStep.from_upstream(step, config.device)
            if isinstance(step, processor_groot.GrootN17VLMEncodeStep)
            else step
            for step in preprocessor.steps
        ]


def _replace_token_steps(
    preprocessor: DataProcessorPipeline, postprocessor: DataProcessorPipeline, config: PotvlaConfig
) -> None:
    """Build the steps from ``config``, which may override the saved ones, and link them."""
    if not config.object_tokens:
        return
    setup = override_setup(
        parse_setup(config.monitor_setup),
        config.task_file,
        config.calibration,
        config.segmenter,
        config.segmenter_model,
    )
    token_step = ObjectTokenStep(setup.to_json(), config.fps, config.state_names, config.action_names)
    rename_step, *other_steps = (step for step in preprocessor.steps if not isinstance(step, ObjectTokenStep))
    preprocessor.steps = [rename_step, token_step, *other_steps]
    action_steps = [step for step in postprocessor.steps if not isinstance(step, RecordActionStep)]
    postprocessor.steps = [*action_steps, RecordActionStep(token_step)]
