"""The G1's topics, and the layouts of their messages. Type and field names are Unitree's, since DDS matches on them."""

import struct
from dataclasses import dataclass, field
from functools import partial
from types import new_class
from typing import Any

import numpy as np
from fastcrc import crc32

import potvla.robots.g1.dds  # noqa: F401  (it patches cyclonedds)

# isort: split
from cyclonedds.idl import IdlStruct, annotations
from cyclonedds.idl.types import array, float32, int16, int32, int64, sequence, uint8, uint32

WEIGHT_SLOT, LEG_SLOTS, UPPER_SLOTS = 29, slice(0, 12), slice(12, 29)
GET_MODE, SET_HEIGHT, SET_VELOCITY = 7001, 7104, 7105
WALK_MODE = 501
"""The mode in which the robot's controller balances and walks with a three-joint waist."""


def _define_message(name: str, **fields: Any) -> Any:
    """Define an IDL struct.

    A field is a type, (type, n) for an array, or [type] for a sequence; all default to zero.
    """

    def declare(namespace: dict[str, Any]) -> None:
        namespace["__module__"], namespace["__annotations__"] = __name__, {}
        for key, field_type in fields.items():
            declared = (
                array[field_type]
                if isinstance(field_type, tuple)
                else sequence[field_type[0]]
                if isinstance(field_type, list)
                else field_type
            )
            namespace["__annotations__"][key], namespace[key] = (
                declared,
                field(default_factory=partial(_make_zero_value, field_type)),
            )

    package, type_name = name.split(".")
    message_type = new_class(type_name, (IdlStruct,), {"typename": f"{package}.msg.dds_.{type_name}_"}, declare)
    return dataclass(annotations.final(annotations.autoid("sequential")(message_type)))


def _make_zero_value(field_type: Any) -> Any:
    if isinstance(field_type, tuple):
        return [_make_zero_value(field_type[0]) for _ in range(field_type[1])]
    return [] if isinstance(field_type, list) else getattr(field_type, "__origin__", field_type)()


def _make_float_fields(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, float32)


_IMU = {"quaternion": (float32, 4), "gyroscope": (float32, 3), "accelerometer": (float32, 3), "rpy": (float32, 3)}
Imu = _define_message("unitree_hg.IMUState", **_IMU, temperature=int16)
MotorCommand = _define_message(
    "unitree_hg.MotorCmd", mode=uint8, **_make_float_fields("q", "dq", "tau", "kp", "kd"), reserve=uint32
)
MotorState = _define_message(
    "unitree_hg.MotorState", mode=uint8, **_make_float_fields("q", "dq", "ddq", "tau_est"),
    temperature=(int16, 2), vol=float32, sensor=(uint32, 2), motorstate=uint32, reserve=(uint32, 4),
)  # fmt: skip
LowCommand = _define_message(
    "unitree_hg.LowCmd",
    mode_pr=uint8,
    mode_machine=uint8,
    motor_cmd=(MotorCommand, 35),
    reserve=(uint32, 4),
    crc=uint32,
)
LowState = _define_message(
    "unitree_hg.LowState", version=(uint32, 2), mode_pr=uint8, mode_machine=uint8, tick=uint32, imu_state=Imu,
    motor_state=(MotorState, 35), wireless_remote=(uint8, 40), reserve=(uint32, 4), crc=uint32,
)  # fmt: skip
HandCommand = _define_message("unitree_hg.HandCmd", motor_cmd=[MotorCommand], reserve=(uint32, 4))
_Touch = _define_message(
    "unitree_hg.PressSensorState", pressure=(float32, 12), temperature=(float32, 12), lost=uint32, reserve=uint32
)
HandState = _define_message(
    "unitree_hg.HandState", motor_state=[MotorState], press_sensor_state=[_Touch], imu_state=Imu,
    **_make_float_fields("power_v", "power_a", "system_v", "device_v"), error=(uint32, 2), reserve=(uint32, 2),
)  # fmt: skip
Mode = _define_message("unitree_hg.SportModeState", fsm_id=uint32, fsm_mode=uint32, task_id=uint32, task_time=float32)

_PathPoint = _define_message(
    "unitree_go.PathPoint", **_make_float_fields("t_from_start", "x", "y", "yaw", "vx", "vy", "vyaw")
)
Odometry = _define_message(
    "unitree_go.SportModeState", stamp=_define_message("unitree_go.TimeSpec", sec=int32, nanosec=uint32),
    error_code=uint32, imu_state=_define_message("unitree_go.IMUState", **_IMU, temperature=uint8), mode=uint8,
    progress=float32, gait_type=uint8,
    foot_raise_height=float32, position=(float32, 3), body_height=float32, velocity=(float32, 3), yaw_speed=float32,
    range_obstacle=(float32, 4), foot_force=(int16, 4), foot_position_body=(float32, 12), foot_speed_body=(float32, 12),
    path_point=(_PathPoint, 10),
)  # fmt: skip

_Identity = _define_message("unitree_api.RequestIdentity", id=int64, api_id=int64)
_RequestHeader = _define_message(
    "unitree_api.RequestHeader", identity=_Identity, lease=_define_message("unitree_api.RequestLease", id=int64),
    policy=_define_message("unitree_api.RequestPolicy", priority=int32, noreply=bool),
)  # fmt: skip
Request = _define_message("unitree_api.Request", header=_RequestHeader, parameter=str, binary=[uint8])
_ResponseHeader = _define_message(
    "unitree_api.ResponseHeader", identity=_Identity, status=_define_message("unitree_api.ResponseStatus", code=int32)
)
Response = _define_message("unitree_api.Response", header=_ResponseHeader, data=str, binary=[uint8])

STATE, ODOMETRY, MODE = "rt/lowstate", "rt/odommodestate", "rt/sportmodestate"
ARMS, WHOLE_BODY = "rt/arm_sdk", "rt/lowcmd"
REQUESTS, RESPONSES = "rt/api/sport/request", "rt/api/sport/response"
LEGACY_REQUESTS = "rt/api/loco/request"
"""The request topic of firmware before ai_sport 8.2."""
HAND_STATES = {side: f"rt/dex3/{side}/state" for side in ("left", "right")}
HAND_COMMANDS = {side: f"rt/dex3/{side}/cmd" for side in ("left", "right")}
TYPES = {STATE: LowState, ODOMETRY: Odometry, MODE: Mode, ARMS: LowCommand, WHOLE_BODY: LowCommand}
TYPES |= {REQUESTS: Request, RESPONSES: Response}
TYPES |= dict.fromkeys(HAND_STATES.values(), HandState) | dict.fromkeys(HAND_COMMANDS.values(), HandCommand)


def compute_crc(command: Any) -> int:
    """Return the CRC-32/MPEG-2 of the command's C layout, as 32-bit words."""
    motors = b"".join(
        struct.pack("<B3x5fI", m.mode, m.q, m.dq, m.tau, m.kp, m.kd, m.reserve) for m in command.motor_cmd
    )
    packed = struct.pack("<2B2x", command.mode_pr, command.mode_machine) + motors + struct.pack("<4I", *command.reserve)
    return crc32.mpeg_2(np.frombuffer(packed, "<u4").byteswap().tobytes())
