"""The verifier's error rates on LIBERO, robosuite and Meta-World.

``generate`` renders endings into a cache, and needs the simulators. ``score`` and ``trace`` read the cache, and need
only the core. ``tasks.json`` has the tasks and the held-out third, and ``labels`` the label and the borderline rule.
"""
