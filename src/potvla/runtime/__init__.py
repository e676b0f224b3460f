"""The control loop for any ``Embodiment``: protocols, executor, chunk playback and safety layer."""
