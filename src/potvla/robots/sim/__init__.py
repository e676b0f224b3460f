"""A G1 in MuJoCo, with noisy sensors."""
