"""The report's list of rejected masks."""

from potvla.supervisor.verdict import Verdict

MAX_ENTRY_COUNT = 200


class RejectionLog:
    """Has one entry for each run of consecutive segmented frames in which an object's mask was rejected."""

    def __init__(self) -> None:
        self.entries: list[dict[str, object]] = []
        self.omitted_count = 0
        self._open_entries: dict[tuple[str | None, str], dict[str, object]] = {}

    def add_frame(self, index: int, t: float, camera_id: str | None, verdict: Verdict) -> bool:
        """Add a segmented frame. Return whether it starts an entry."""
        previous_count = len(self.entries)
        for name, state in verdict.objects.items():
            if not state.rejection:
                self._open_entries.pop((camera_id, name), None)
                continue
            if (entry := self._open_entries.get((camera_id, name))) is None:
                entry = {"index": index, "t": t, "name": name, "reason": state.rejection}
                self._open_entries[camera_id, name] = entry
                if len(self.entries) < MAX_ENTRY_COUNT:
                    self.entries.append(entry)
                else:
                    self.omitted_count += 1
            entry["last_t"] = t
        return len(self.entries) > previous_count
