"""Decodes the 40 bytes of the remote control in ``LowState``: a header, 16 buttons, then five float32 axes."""

import struct
from typing import Any

STICK_THRESHOLD = 0.15
"""The deflection, from 0 to 1, above which a stick counts as moved."""
_LAYOUT = struct.Struct("<2xH3f4xf")
"""The buttons, then the axes lx, rx, ry and ly. The skipped axis is the trigger L2, which also has a button bit."""


def is_button_pressed(low_state: Any) -> bool:
    return bool(_LAYOUT.unpack_from(bytes(low_state.wireless_remote))[0])


def is_stick_deflected(low_state: Any) -> bool:
    _, *axes = _LAYOUT.unpack_from(bytes(low_state.wireless_remote))
    return not all(abs(axis) < STICK_THRESHOLD for axis in axes)
