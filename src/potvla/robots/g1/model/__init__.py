"""The G1 as an ``Embodiment``: its MuJoCo model, kinematics and scripted motions. It needs no DDS."""
