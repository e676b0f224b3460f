"""The index page for several episodes, which links to their own reports."""

from collections.abc import Mapping, Sequence
from typing import Any

from potvla.report.templates import render_template
from potvla.supervisor.verdict import Verdict

EPISODE_REPORTS = "episode_*.html"


def get_episode_report_name(episode_index: int) -> str:
    return EPISODE_REPORTS.replace("*", f"{episode_index:06d}")


def summarize_episode(episode_index: int, verdict: Verdict, retry_count: int) -> dict[str, Any]:
    """``verdict`` is that of the episode's last frame."""
    outcome = {"status": verdict.status.value, "reason": verdict.reason.value, "detail": verdict.detail}
    return {"episode_index": episode_index, **outcome, "retry_count": retry_count}


def render_episode_index(title: str, summaries: Sequence[Mapping[str, Any]]) -> str:
    """A summary with the key ``report`` links to that file."""
    return render_template("episodes.html", title=title, episodes=summaries)
