"""The fields of a LeRobot data set's ``meta/info.json`` that potvla reads."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

EMBEDDED_DEPTH = "potvla.depth"


def _known_version(version: str) -> str:
    if version.partition(".")[0] not in ("v2", "v3"):
        raise ValueError(f"expected v2.1 or v3, got {version!r:.20}")
    return version


class Feature(BaseModel):
    dtype: str = ""
    shape: list[int] = []
    names: list[Any] | dict[str, Any] | str | None = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    @property
    def details(self) -> dict[str, Any]:
        entries = (self.video_info or {}) | (self.info or {})
        return {key.removeprefix("video."): value for key, value in entries.items()}


class DatasetInfo(BaseModel):
    codebase_version: Annotated[str, AfterValidator(_known_version)]
    fps: float = Field(gt=0, le=10_000)
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    chunks_size: int = Field(1000, gt=0)
    total_episodes: int | None = None


def get_feature_names(entry: Feature | dict[str, Any]) -> list[str]:
    """Return a feature's names, whether they are stored flat, nested or in groups."""
    names = Feature.model_validate(entry).names or []
    groups = names.values() if isinstance(names, dict) else names
    return [str(name) for group in groups for name in (group if isinstance(group, list) else [group])]


def is_depth(key: str, entry: Feature | dict[str, Any]) -> bool:
    feature = Feature.model_validate(entry)
    is_named_depth = key == EMBEDDED_DEPTH or ("depth" in key.lower() and len(feature.shape) > 1)
    return bool(feature.details.get("is_depth_map") or is_named_depth)
