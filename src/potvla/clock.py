"""Elapsed time from timestamps that may step back."""

from potvla.config import DEFAULT_CONFIG


class ElapsedClock:
    """Seconds since the first timestamp. It never decreases: a late frame holds it, and a clock reset rebases it."""

    def __init__(self) -> None:
        self.origin: float | None = None
        """The timestamp that corresponds to zero elapsed time."""
        self.elapsed_s = 0.0

    def update(self, t: float) -> float:
        """Advance to the timestamp ``t``, and return the elapsed seconds."""
        if self.origin is None or t - self.origin < self.elapsed_s - DEFAULT_CONFIG.clock_reset_s:
            self.origin = t - self.elapsed_s
        self.elapsed_s = max(self.elapsed_s, t - self.origin)
        return self.elapsed_s
