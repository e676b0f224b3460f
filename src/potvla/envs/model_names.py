"""Resolves names and task-file queries to the elements of a MuJoCo model."""

import re
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from potvla.errors import PotvlaError
from potvla.files import describe_unknown
from potvla.geometry import Array

_COUNT_ATTRIBUTES = {"body": "nbody", "geom": "ngeom", "site": "nsite", "camera": "ncam"}


def list_names(model: mujoco.MjModel, kind: str) -> list[str]:
    """Return the names of the model's elements of a ``kind`` (body, geom, site or camera), ordered by id."""
    return [getattr(model, kind)(index).name for index in range(getattr(model, _COUNT_ATTRIBUTES[kind]))]


def get_element_id(model: mujoco.MjModel, kind: str, name: str) -> int:
    try:
        return int(getattr(model, kind)(name).id)
    except KeyError:
        raise PotvlaError(describe_unknown(kind, name, filter(None, list_names(model, kind)))) from None


def format_query(body_name: str) -> str:
    """Return the query that names a body: ``akita_black_bowl_1_main`` gives ``akita black bowl 1``."""
    return " ".join(body_name.removesuffix("_main").replace("_", " ").casefold().split())


def label_geoms(
    model: mujoco.MjModel, queries: Sequence[str], bodies: Mapping[str, str | Sequence[str]]
) -> tuple[list[str], Array]:
    """Return the query of each object that ``queries`` name, and each geom's index in that list, or -1.

    An object is a geom, or a body with the descendants that are welded to it and are not objects themselves. If none
    of these has a geom, it is the whole subtree. ``bodies`` gives a query's objects by name. Without an entry, they are
    the bodies or geoms whose ``format_query`` is the query, with or without a trailing number.
    """
    body_names, geom_names = list_names(model, "body"), list_names(model, "geom")
    bodies = {format_query(query): names for query, names in bodies.items()}
    objects = [(query, name) for query in queries for name in _find_names(query, bodies, body_names, geom_names)]
    labels_by_name = {name: label for label, (_, name) in enumerate(objects)}
    body_labels = np.array([labels_by_name.get(name, -1) for name in body_names])
    for crosses_joints in (False, True):
        has_geoms = set(body_labels[model.geom_bodyid].tolist())
        for body_id in range(1, model.nbody):  # A parent's id is lower than its children's.
            label = body_labels[model.body_parentid[body_id]]
            if body_labels[body_id] < 0 and (
                label not in has_geoms if crosses_joints else not model.body_jntnum[body_id]
            ):
                body_labels[body_id] = label
    geom_labels = body_labels[model.geom_bodyid]
    for label, (query, name) in enumerate(objects):
        if labels_by_name[name] != label:
            raise PotvlaError(f"queries {query!r} and {objects[labels_by_name[name]][0]!r} both name {name!r}")
        if name not in body_names:
            geom_labels[geom_names.index(name)] = label
    for label, (query, name) in enumerate(objects):
        if label not in geom_labels:
            raise PotvlaError(f"query {query!r}: body {name!r} has no geoms of its own")
    return [query for query, _ in objects], geom_labels


def _find_names(
    query: str, bodies: Mapping[str, str | Sequence[str]], body_names: list[str], geom_names: list[str]
) -> list[str]:
    if (given := bodies.get(format_query(query))) is not None:
        names = [given] if isinstance(given, str) else list(given)
        for name in names:
            if not name or (name not in body_names and name not in geom_names):
                known = filter(None, body_names + geom_names)
                raise PotvlaError(f"bodies[{query!r}]: {describe_unknown('body or geom', name, known)}")
        return names
    pattern = re.compile(rf"{re.escape(format_query(query))}( \d+)?")
    for candidates in (body_names, geom_names):
        if names := [name for name in candidates if pattern.fullmatch(format_query(name))]:
            return names
    problem = describe_unknown("body", query, [format_query(name) for name in body_names[1:] if name])
    raise PotvlaError(f"query {query!r}: {problem}. Rename the query, or pass bodies={{{query!r}: BODY_OR_GEOM}}")
