"""`estimate`: how many requests a study will make of the LLM, and what they will use."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pandas as pd

from llmens.config.plans import StudyPlan
from llmens.core.seeding import episode_seed
from llmens.envs.checking import checked_env
from llmens.logs.parquet import read_table
from llmens.methods.evaluation import EpisodeCounts
from llmens.methods.registry import wants
from llmens.methods.search import MIN_EPISODES
from llmens.methods.settings import Evaluation
from llmens.methods.subsets import subset_count
from llmens.situations.usage import Usage, estimate_usage
from llmens.study.auditing import exam_calls
from llmens.study.situations import stored_situations
from llmens.study.workspace import Workspace

_RANDOM_EPISODES = 10


class Estimate(NamedTuple):
    study: str
    model: str
    usage: Usage
    measured: bool
    """Whether episode lengths are the pool's own."""


class _Frames(NamedTuple):
    sampled: float
    """Distinct frames of the whole `sample` stage."""
    an_episode: float
    """Of the best agent, since the ensemble plays about as long."""
    measured: bool


def estimate_study(plan: StudyPlan, workspace: Workspace) -> Estimate:
    study, settings = plan.train.study, plan.situations.llm
    if settings is None:
        return Estimate(study, "none", Usage(0, 0, 0, 0.0, 0.0), measured=True)
    frames = _frames(plan, workspace)
    label, evaluate = plan.label, plan.evaluate.evaluate
    counts = EpisodeCounts(Evaluation.of(plan.evaluate))
    labels = float(settings.backend == "openai")  # the check before training
    labels += exam_calls(label)
    if "llm" in label.labellers:
        live = [method for method in ("llm_ens", "llm_ens_online", "search:llm") if wants(evaluate, method)]
        episodes = sum(map(counts.test, live))
        if evaluate.allow_llm_at_play:
            episodes += 2 * len(live) * counts.validation  # one block, or up to four for a leader
        elif "search:llm" in live:
            episodes += counts.validation
        rate = np.mean([1 / interval for interval in {plan.evaluate.interval, *plan.evaluate.search.intervals}])
        searched = max(plan.evaluate.search.budget_steps * float(rate), MIN_EPISODES * frames.an_episode)
        searched *= "search:llm" in live
        labels += frames.sampled + min(label.audit.frames, frames.sampled)
        labels += label.audit.frames * (plan.situations.situations == "shipped")
        pools = plan.train.repeats * (1 + subset_count(len(plan.train.members), plan.evaluate.subsets))
        labels += pools * (episodes * frames.an_episode + searched)
    elif label.llm:  # with `llm` beside it, the student's frames are among those already counted
        labels += min(label.student.frames, frames.sampled)
    situations = stored_situations(workspace.output(study, "situations"), "llm")[0]
    generations = [plan.situations.situations, plan.situations.rules].count("llm")
    usage = estimate_usage(
        settings,
        workspace.cache,
        label.description or "",
        situations or None,
        generations=generations,
        labels=round(labels),
    )
    return Estimate(study, settings.model_name, usage, frames.measured)


def estimate_text(estimates: Sequence[Estimate]) -> str:
    table = pd.DataFrame([{"study": one.study, "model": one.model, **one.usage._asdict()} for one in estimates])
    table["cost_usd"] = table["cost_usd"].astype(float)
    if len(table) > 1:
        table.loc[len(table)] = {"study": "total", "model": "", **table[list(Usage._fields)].sum(skipna=False)}
    table["minutes"] = table.pop("seconds") / 60
    formats = dict.fromkeys(Usage._fields[:3], "{:,.0f}".format) | {
        "cost_usd": "{:.4f}".format,
        "minutes": "{:.1f}".format,
    }
    lines = [table.to_string(index=False, formatters=formats, na_rep="unknown")]
    lines.append("For a run with nothing cached. Answers already stored are not paid for again.")
    if guessed := [one.study for one in estimates if not one.measured]:
        lines.append(
            f"For {', '.join(guessed)}, episode lengths are those of random play, and trained agents may play far "
            "longer. `llmens train STUDY` and `llmens sample STUDY` label nothing, and make the estimate close."
        )
    return "\n".join(lines)


def _frames(plan: StudyPlan, workspace: Workspace) -> _Frames:
    sample, interval = workspace.output(plan.train.study, "sample"), plan.sample.interval
    wanted = plan.sample.repeats * len(plan.sample.members) * plan.sample.episodes
    episodes = read_table(sample, "episodes").to_pandas()
    if episodes.empty:
        an_episode = float(np.ceil(_random_lengths(plan) / interval).mean())
        return _Frames(wanted * an_episode, an_episode, measured=False)
    moments = read_table(sample, "moments", ["method", "frame"]).to_pandas().dropna()
    best = episodes.groupby("method")["score"].mean().idxmax()
    an_episode = moments.loc[moments["method"] == best, "frame"].nunique() / (episodes["method"] == best).sum()
    return _Frames(moments["frame"].nunique() * wanted / len(episodes), an_episode, measured=True)


def _random_lengths(plan: StudyPlan) -> np.ndarray:
    rng = np.random.default_rng(plan.sample.seed)
    lengths = np.zeros(_RANDOM_EPISODES)
    with closing(checked_env(plan.sample.env).create_env()) as game:
        for index in range(_RANDOM_EPISODES):
            game.reset(episode_seed(plan.sample.seed, 0, "sample", index))
            while lengths[index] < plan.sample.max_steps:
                lengths[index] += 1
                outcome = game.step(int(rng.integers(game.info.actions)))
                if outcome.terminated or outcome.truncated:
                    break
    return lengths
