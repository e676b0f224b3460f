"""The Unitree G1: its model, and its DDS driver, which needs the ``g1`` extra."""
