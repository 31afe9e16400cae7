"""Refusing an objective or a limit whose key of `info` the environment never reports."""

from llmens.core.errors import UserError, did_you_mean
from llmens.core.objective import Objective
from llmens.experience.budget import Budget
from llmens.selection.validation import PairedEpisodes, Specs

_EPISODES = (1, 5)  # of each policy. A key may be given only at a last step, or only when something happens


def refuse_unreported(
    objective: Objective, env: str, episodes: PairedEpisodes, specs: Specs, budget: Budget, steps: float
) -> None:
    """Play a few whole episodes, within so many steps, until each key has been seen. Those already played count."""
    limit, missing, reported = budget.spent + steps, objective.keys, list[str]()
    for count in _EPISODES:
        if missing:
            episodes.play(specs, count, budget, min(limit - budget.spent, budget.left))
            reported = sorted({key for spec in specs.values() for key in episodes.of(spec).reported})
            missing = [key for key in missing if key not in reported]
    if missing and (played := sum(len(episodes.of(spec).scores) for spec in specs.values())):
        setting = "limits" if missing[0] in objective.limits else "objective"
        others = did_you_mean(missing[0], reported) if reported else "Its `info` held no numbers at all."
        raise UserError(
            f'`{setting}` needs a number or a boolean as info["{missing[0]}"], which {env} never reported in {played} '
            f"whole episodes of {', '.join(list(specs)[:3])}{' and others' * (len(specs) > 3)}. {others} If it is "
            "reported only on rare events, let the environment or a wrapper give 0 or False at the other steps."
        )
