"""The properties of one robot on which Unitree's sources disagree. ``g1 doctor --move`` measures them."""

from pathlib import Path
from typing import Any, Literal

from potvla.errors import PotvlaError
from potvla.files import StrictModel, load_json, validate_model, write_atomic
from potvla.observation import SIDES, Side
from potvla.robots.g1.config import G1Config
from potvla.robots.g1.model import channels

FingerOrder = Literal["thumb,middle,index", "thumb,index,middle"]
MIDDLE_FIRST: FingerOrder = "thumb,middle,index"
"""The order on Unitree's Dex3 page, for both hands. It is assumed only where the order has no effect."""
INDEX_FIRST: FingerOrder = "thumb,index,middle"
_MEASURE_ADVICE = "run `potvla g1 doctor --move`"


class RobotProfile(StrictModel):
    """None is an unverified property."""

    format: Literal[1] = 1
    interface: str
    machine_type: int
    left_hand: FingerOrder | None = None
    right_hand: FingerOrder | None = None
    height_response: Literal["metres", "ignored", "other"] | None = None


def get_profile_path(config: G1Config) -> Path:
    return config.profile or Path(f"g1-profile-{config.interface}.json")


def load_profile(config: G1Config, reported: Any = None) -> RobotProfile | None:
    """Return the profile that the twin has ``reported``, or else the stored one, or None."""
    path = get_profile_path(config)
    if reported and not config.profile:
        return validate_model(RobotProfile, reported, "the twin's profile")
    return load_json(RobotProfile, path, 2**16) if config.profile or path.exists() else None


def save_profile(config: G1Config, profile: RobotProfile) -> None:
    write_atomic(get_profile_path(config), profile.model_dump_json(indent=2).encode())


def get_finger_order(config: G1Config, profile: RobotProfile | None, side: Side) -> str | None:
    """Return a hand's verified finger order, or None. An explicit option counts as verified."""
    return getattr(config, f"{side}_hand") or getattr(profile, f"{side}_hand", None)


def get_finger_indices(config: G1Config, profile: RobotProfile | None = None) -> dict[str, list[int]]:
    """Return, for each hand, the indices in ``JOINTS`` of its seven motors."""
    orders = {side: get_finger_order(config, profile, side) or MIDDLE_FIRST for side in SIDES}
    return {
        side: channels.get_channel_indices(channels.order_finger_joints(side, order), side)
        for side, order in orders.items()
    }


def check_profile(config: G1Config, profile: RobotProfile | None, machine_type: int) -> None:
    """Raise unless every property that a run with ``config`` depends on is verified for this robot."""
    if profile and (profile.interface, profile.machine_type) != (config.interface, machine_type):
        raise PotvlaError(
            f"{get_profile_path(config)} is for machine type {profile.machine_type} on {profile.interface}, "
            f"not {machine_type} on {config.interface}: {_MEASURE_ADVICE}"
        )
    for side in SIDES:
        if not get_finger_order(config, profile, side):
            raise PotvlaError(f"the {side} hand's finger order is unverified: {_MEASURE_ADVICE}, or set --{side}-hand")
    response = profile and profile.height_response
    if config.height_control and not response:
        raise PotvlaError(f"--height-control: the effect of a height command is unverified: {_MEASURE_ADVICE}")
    if config.height_control and response != "metres":
        raise PotvlaError(f"--height-control: this robot does not follow height commands (measured: {response})")
