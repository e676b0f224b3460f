"""Tests measured faces against what is remembered, so that occluders and mask spill do not move a box."""

import numpy as np

from potvla.memory import box_filter
from potvla.memory.box_filter import BoxEstimate, Innovation
from potvla.memory.surface_model import SurfaceModel
from potvla.perception.faces import Faces, find_bottom_face
from potvla.perception.measurement import Measurement
from potvla.perception.visibility import Visibility, classify_visibility

_MIN_VACATED_POINT_COUNT = 5
_SLIVER_FRACTION = 0.25
_MAX_THIN_EDGE_M = 0.025
"""How far a rim may stand out from the eroded core of its mask."""


def verify_retreats(
    estimate: BoxEstimate, surface: SurfaceModel, measurement: Measurement, innovation: Innovation, is_new: bool
) -> Innovation:
    """Count a face as retreated if, and only if, depth shows the surface that lay there gone.

    With ``is_new``, that surface comes from a single mask, and may never have been the object's.
    """
    residuals, limit = innovation.residuals, 1.5 * measurement.spill
    may_shift = [innovation.is_informative[face] or residuals[face - 3] > limit for face in range(6)]
    faces = [f for f in range(6) if residuals[f] < -limit and (may_shift[f] or innovation.faces.is_observed[f])]
    if not faces:
        return innovation
    points = surface.get_local_points(estimate)
    is_observed, is_known = list(innovation.faces.is_observed), list(estimate.is_known)
    for face in faces:
        boundary = estimate.extent[face % 3] / 2 + residuals[face] + measurement.spill / 2
        vacated = points[points[:, face % 3] * (1 if face >= 3 else -1) > boundary]
        if len(vacated) >= _MIN_VACATED_POINT_COUNT:
            visibility = classify_visibility(measurement.frame, vacated @ estimate.rotation.T + estimate.center, limit)
            is_plausible = visibility is Visibility.CHANGED or (is_new and visibility is Visibility.DEPTH_ONLY)
            is_observed[face] = visibility is Visibility.ABSENT or (is_observed[face] and is_plausible)
            is_known[face] |= is_observed[face] and may_shift[face]
    verified_faces = innovation.faces._replace(is_observed=tuple(is_observed))
    verified = box_filter.compute_innovation(
        estimate._replace(is_known=tuple(is_known)), verified_faces, measurement.spill
    )
    return verified._replace(is_occluded=sum(is_observed) < sum(innovation.faces.is_observed))


def discount_slivers(estimate: BoxEstimate, faces: Faces) -> Faces:
    """Do not let a view far narrower than earlier ones, such as a closed drawer's front, fix an unknown side.

    For an object that a hand has moved, depth cannot verify a retreat, since the old surface is gone in any case.
    """
    vertical_axis, sizes, extent = find_bottom_face(estimate.rotation) % 3, faces.size, estimate.extent
    is_sliver = [axis != vertical_axis and sizes[axis] < _SLIVER_FRACTION * extent[axis] for axis in range(3)]
    is_observed = (faces.is_observed[f] and (estimate.is_known[f] or not is_sliver[f % 3]) for f in range(6))
    return faces._replace(is_observed=tuple(is_observed))


def discount_spill(
    estimate: BoxEstimate, measurement: Measurement, innovation: Innovation, is_fixed: bool
) -> Innovation:
    """Count points beyond a single known face only if the mask's core follows them. Otherwise they are spill.

    For an object that ``is_fixed`` in place, they are more of it, and never motion.
    """
    residuals, is_informative, sigma = innovation.residuals, list(innovation.is_informative), measurement.sigma
    faces = [
        face
        for face in range(6)
        if is_informative[face] and residuals[face] > 2 * sigma
        if not (is_informative[face - 3] and residuals[face - 3] < -sigma)
    ]
    if not faces:
        return innovation
    core, shift = (measurement.core_points - estimate.center) @ estimate.rotation, list(innovation.shift)
    core_residuals = np.concatenate([-core.min(axis=0), core.max(axis=0)]) - np.tile(estimate.extent, 2) / 2
    for face in faces:
        is_spill = core_residuals[face] < max(sigma, residuals[face] - _MAX_THIN_EDGE_M)
        if is_spill or is_fixed:
            shift[face % 3] = 0.0
        is_informative[face] = not is_spill or residuals[face] < _MAX_THIN_EDGE_M
    return innovation._replace(shift=shift, is_informative=tuple(is_informative))
