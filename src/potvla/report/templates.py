"""Renders the templates in ``page/``, with autoescaping."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
from jinja2.utils import htmlsafe_json_dumps

Json = str
"""The result of ``to_script_json``, which a template inserts unescaped."""


def render_template(page: str, **values: Any) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("potvla.report", "page"), autoescape=True)
    return environment.get_template(page).render(**values)


def to_script_json(value: object) -> Json:
    """Serialize to JSON that is safe inside a script element."""
    return htmlsafe_json_dumps(value, separators=(",", ":"), allow_nan=False)


def render_bench(title: str, rows: Sequence[Mapping[str, Any]]) -> str:
    causes = sum((Counter(row["causes"]) for row in rows if row["task"] != "pooled"), Counter[str]())
    return render_template("bench.html", title=title, rows=rows, causes=causes.most_common())
