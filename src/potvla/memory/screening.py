"""Rejects implausible masks, and says why."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from potvla.memory import association
from potvla.memory.track import Disturbance, Track
from potvla.memory.track_group import TrackGroup
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.mask_roi import find_bounds
from potvla.perception.measurement import Measurement, measure_objects
from potvla.plan.schema import normalize_query


class Screening(NamedTuple):
    """A frame's detections, by query."""

    measurements: dict[str, list[Measurement]]
    unchanged: dict[str, dict[Track, Measurement]]
    """Of resting objects whose mask and depth are as they were last measured. These are not lifted again."""
    rejections: dict[str, str]
    """Why a mask gave no measurement."""


def measure_detections(frame: DepthFrame, groups: Mapping[str, TrackGroup]) -> Screening:
    """Lift the detections of the groups' queries."""
    result = Screening({query: [] for query in groups}, {query: {} for query in groups}, {})
    detections, queries, bounds = frame.observation.detections or (), {}, {}
    for index, detection in enumerate(detections):
        if (query := normalize_query(detection.query)) in groups and (mask_bounds := find_bounds(detection.mask)):
            unchanged = result.unchanged[query]
            for track in groups[query].tracks:
                if track not in unchanged and (previous := track.get_unchanged_measurement(frame, mask_bounds)):
                    unchanged[track] = previous.reuse(frame, index)
                    break
            else:
                queries[index], bounds[index] = query, mask_bounds
    flat_indices = {index for index, query in queries.items() if groups[query].traits.is_flat}
    lifted = measure_objects(frame, bounds, flat_indices)
    for index, query in queries.items():
        mask, measurement = detections[index].mask, lifted.get(index)
        if measurement is None:
            result.rejections[query] = f"its mask of {np.count_nonzero(mask)} pixels has too little depth under it"
        elif (
            bounds[index] == (0, 0, frame.camera.width, frame.camera.height)
            and index not in flat_indices
            and (fraction := np.count_nonzero(mask) / mask.size) > frame.config.max_mask_fraction
        ):
            result.rejections[query] = f"its mask was rejected for covering {fraction:.0%} of the image"
        elif other := _find_other_object(measurement, groups[query], groups.values()):
            result.rejections[query] = f"its mask was rejected for outlining {other}"
        else:
            result.measurements[query].append(measurement)
    return result


def find_rejection(measurement: Measurement, group: TrackGroup, groups: Iterable[TrackGroup]) -> str | None:
    """Say why a mask that fits no track must not start one, or return None."""
    for other in groups:
        if any(measurement.duplicates(each, include_parts=other is group) for each in other.measurements.values()):
            return f"its mask was rejected for repeating that of {other.names[0]}"
    if not group.traits.is_flat and measurement.is_flush:
        return "its mask was rejected for lying flush with the surface around it (set flat: true for a flat object)"
    return None


def describe_mismatch(track: Track, group: TrackGroup) -> str | None:
    """Say so if an undetected object's query has a mask of another size."""
    for new in group.select_unnamed(group.measurements):
        measurement = group.measurements[new]
        if new.id not in track.distinct_ids and not association.has_compatible_size(
            track, measurement, measurement.frame.config
        ):
            sizes = 100 * measurement.box.diagonal, 100 * track.model.diagonal
            return "a mask was rejected for its size: {:.0f} cm across, against the object's {:.0f} cm".format(*sizes)
    return None


def _find_other_object(measurement: Measurement, group: TrackGroup, groups: Iterable[TrackGroup]) -> str | None:
    """Return the name of the object of another query that the mask outlines, if it outlines none of its own group."""
    centroid = measurement.centroid.tolist()
    for track in group.tracks:
        # A released object may lie in another of its size.
        is_in_place = track.box.distance(centroid) == 0 and measurement.image_size < 2 * track.box.diagonal
        if is_in_place or track.disturbance is Disturbance.RELEASED:
            return None
    for other in groups:
        for name, track in other.bindings.items() if other is not group else ():
            is_established = track.label.is_repeated and not track.label.recent_miss_weight
            if (
                is_established
                and track.box.distance(centroid) < 0.02
                and association.outlines_track(measurement, track)
            ):
                return name
    return None
