"""The names that a new plan can add to a memory."""

from collections.abc import Collection, Mapping

from potvla.errors import PotvlaError
from potvla.memory import association
from potvla.memory.label import TrackStatus
from potvla.memory.object_memory import ObjectMemory
from potvla.memory.snapshot import ObjectState, create_state
from potvla.memory.track import Track
from potvla.perception.depth_frame import DepthFrame
from potvla.plan.schema import ObjectSpec, normalize_query


def list_spare_objects(memory: ObjectMemory) -> dict[str, tuple[ObjectSpec, ObjectState]]:
    """Return the look-alikes that have no name, each under the name that it would get."""
    assert memory.frame is not None
    spares = _find_spare_tracks(memory)
    return {name: (spec, create_state(name, track, memory.frame)) for name, (spec, track) in spares.items()}


def add_objects(
    memory: ObjectMemory, objects: Mapping[str, ObjectSpec], first_frame: DepthFrame | None
) -> dict[str, ObjectSpec]:
    """Add the new ones among ``objects`` to the memory, and return them all.

    A new name is bound to a spare of its query. It gets that spare's pixel in ``first_frame``, so that the
    recording is read in the same way.
    """
    for name, spec in memory.specs.items():
        if name not in objects or normalize_query(objects[name].query) != normalize_query(spec.query):
            raise PotvlaError(f"objects.{name}: a new plan has to keep it, with the query {spec.query!r}")
    specs, spares = dict(objects), _find_spare_tracks(memory)
    new_names = [name for name, spec in objects.items() if spec.query and name not in memory.specs]
    memory.add_objects(specs)
    for name in sorted(new_names, key=lambda name: name not in spares):
        matching = [
            other
            for other, (spec, _) in spares.items()
            if normalize_query(spec.query) == normalize_query(specs[name].query)
        ]
        if matching and first_frame:
            _, track = spares.pop(name if name in matching else matching[0])
            memory.get_group(name).bind(name, track)
            u, v = first_frame.project_points(track.box.centre[None])[0][0].round().tolist()
            if 0 <= u < first_frame.camera.width and 0 <= v < first_frame.camera.height:
                specs[name] = specs[name].model_copy(update={"point": (u, v)})
    return specs


def make_unique_name(name: str, taken: Collection[str], separator: str = "_") -> str:
    """Return ``name``, or the first of ``name_2``, ``name_3`` and so on that is not in ``taken``."""
    numbered = (f"{name}{separator}{number}" for number in range(2, len(taken) + 3))
    return name if name not in taken else next(other for other in numbered if other not in taken)


def _find_spare_tracks(memory: ObjectMemory) -> dict[str, tuple[ObjectSpec, Track]]:
    spares: dict[str, tuple[ObjectSpec, Track]] = {}
    for query, group in memory.groups.items():
        spec = memory.specs[group.names[0]].model_copy(update={"box": None, "point": None})
        for track in group.select_unnamed(group.tracks):
            is_trusted = track.label.is_repeated and track.label.status is not TrackStatus.REJECTED
            if is_trusted and not association.is_lost(track):
                spares[make_unique_name(query.replace(" ", "_"), [*memory.objects, *spares])] = spec, track
    return spares
