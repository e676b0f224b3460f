"""From a cached ending to what the monitor gets: noisy depth, and faulty masks that carry no identity."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from outside import add_sensor_faults

from potvla.observation import Observation
from potvla.plan.schema import Plan
from public.cache import Ending, TaskCache


def remove_instance_number(query: str) -> str:
    return re.sub(r" \d+$", "", query)


def create_plan(cache: TaskCache, ending: Ending, with_boxes: bool = False) -> Plan:
    """Return the ending's plan with one query for all look-alikes, which a pixel of the first frame tells apart.

    ``with_boxes`` gives each object the box of its first mask, which SAM 2.1 needs.
    """
    masks = {each.query: each.mask for each in cache.get_view(ending.frames[0][1], 0.0)[0].detections or ()}
    queries = [remove_instance_number(spec.get("query", "")) for spec in ending.plan["objects"].values()]
    used = {name for subtask in ending.plan["subtasks"] for name in subtask["roles"].values()}
    objects: dict[str, dict[str, Any]] = {}
    for (name, spec), query in zip(ending.plan["objects"].items(), queries, strict=True):
        if name not in used:
            continue
        objects[name] = {**spec, "query": query} if query else spec
        if (mask := masks.get(spec.get("query"))) is not None and with_boxes:
            left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
            objects[name]["box"] = left, top, left + width, top + height
        elif mask is not None and queries.count(query) > 1:
            objects[name]["point"] = cv2.minMaxLoc(cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3))[3]
    return Plan.model_validate({**ending.plan, "objects": objects})


def iterate_frames(cache: TaskCache, ending: Ending, seed: int, is_noisy: bool = True) -> Iterator[list[Observation]]:
    """Yield each frame's observations, one for each camera."""
    rng = np.random.default_rng(seed)
    for t, view_index, _ in ending.frames:
        observations = []
        for observation in cache.get_view(view_index, t):
            detections = [replace(each, query=remove_instance_number(each.query)) for each in observation.detections]
            observation = replace(observation, detections=[detections[i] for i in rng.permutation(len(detections))])
            observations.append(add_sensor_faults(observation, rng) if is_noisy else observation)
        yield observations
