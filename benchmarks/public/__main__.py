"""``python -m public generate|score|trace|goals``, in ``benchmarks/``."""

import tyro

from public.generate import convert_goals, generate
from public.score import score, trace

tyro.extras.subcommand_cli_from_dict({"generate": generate, "score": score, "trace": trace, "goals": convert_goals})
