"""`estimate`: how many requests a study will make of the LLM, and the tokens, money and time that they will take."""

from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from llmens.core.seeding import episode_seed
from llmens.envs.checking import checked_env
from llmens.envs.make import env_info
from llmens.experience.parquet import read_table
from llmens.experience.snapshots import stored_situations
from llmens.llm.cache import stored_replies
from llmens.llm.client import generation_request
from llmens.llm.messages import CHARACTERS_PER_TOKEN, Reply, Request
from llmens.llm.models import cost_usd, image_tokens
from llmens.llm.settings import LlmSettings
from llmens.methods.distilled.method import MOST_LLM_CALLS
from llmens.methods.registry import wants
from llmens.methods.search import MIN_EPISODES
from llmens.methods.settings import Evaluation
from llmens.rules.situation import Situation
from llmens.selection.subsets import subset_count
from llmens.selection.validation import CHOOSING_BLOCKS, USUAL_BLOCK
from llmens.situations.exam import USUAL_FRAMES
from llmens.situations.generate import situations_question
from llmens.situations.label_sheet import has_shipped_labels
from llmens.situations.labellers.llm import label_request
from llmens.situations.labellers.registry import needs_llm
from llmens.stages.sample import USUAL_EPISODES
from llmens.workspace.episode_counts import EpisodeCounts
from llmens.workspace.paths import Workspace
from llmens.workspace.plans import LabelPlan, StudyPlan

_REPLIES_READ = 5_000
_ENV_NAME = "the game"
_UNKNOWN_SITUATIONS = [Situation(name="n" * 12, description="d" * 90)] * 3


class Usage(NamedTuple):
    calls: int
    prompt_tokens: int
    completion_tokens: int
    cost_usd: float | None
    """It is None where the price is unknown."""
    seconds: float


class _Call(NamedTuple):
    prompt_tokens: float
    completion_tokens: float
    seconds: float


# What a call takes besides the text of its prompt, until this model has been measured.
_ASSUMED = {
    ("openai", "generate"): _Call(0, 120, 4.0),
    ("openai", "label"): _Call(256, 28, 2.0),
    ("local", "generate"): _Call(0, 100, 10.0),
    ("local", "label"): _Call(50, 1, 1.0),
}
_ROUND = _Call(2_500, 3_000, 60.0)  # the first call that writes controllers from evidence


def estimate_usage(
    settings: LlmSettings,
    cache: Path,
    description: str,
    situations: Sequence[Situation],
    generations: int,
    labels: int,
    rounds: int = 0,
) -> Usage:
    """Estimate the usage of that many new requests. `situations` is empty until they have been generated.

    Each of the `rounds` writes rules from evidence, and its prompt holds the results of all the replies before it.
    """
    replies = list(islice(stored_replies(cache, settings), _REPLIES_READ))
    proposing = generation_request(settings, *situations_question(settings, _ENV_NAME, description))
    labelling = label_request(settings, _ENV_NAME, description, situations or _UNKNOWN_SITUATIONS)
    generation, label = _mean_call(settings, proposing, replies), _mean_call(settings, labelling, replies)
    label = label._replace(seconds=label.seconds / settings.calls_at_once)
    revision = _ROUND._replace(prompt_tokens=_ROUND.prompt_tokens + _ROUND.completion_tokens * (rounds - 1) / 2)
    read, written, seconds = np.dot([generations, labels, rounds], [generation, label, revision]).tolist()
    return Usage(generations + labels + rounds, round(read), round(written), cost_usd(settings, read, written), seconds)


def _mean_call(settings: LlmSettings, request: Request, replies: Sequence[Reply]) -> _Call:
    text_tokens = request.characters / CHARACTERS_PER_TOKEN
    if alike := [reply for reply in replies if reply.kind == request.kind]:
        completion_tokens = fmean(reply.completion_tokens for reply in alike)
        prompt_tokens = max(0.0, text_tokens + fmean(map(_tokens_besides_text, alike)))
        return _Call(prompt_tokens, completion_tokens, fmean(reply.seconds for reply in alike))
    assumed = _ASSUMED[settings.backend, request.kind]
    besides_text = assumed.prompt_tokens
    if request.kind == "label":
        if checks := [_tokens_besides_text(reply) for reply in replies if reply.kind == "check"]:
            besides_text = max(checks)  # the preflight has shown what an image counts as
        elif (known := image_tokens(settings)) is not None:
            besides_text = known
    # The preflight's answer is one word, so the rest of its tokens are thinking.
    thinking = max((reply.completion_tokens - 1 for reply in replies if reply.kind == "check"), default=0)
    return _Call(text_tokens + besides_text, assumed.completion_tokens + thinking, assumed.seconds)


def _tokens_besides_text(reply: Reply) -> float:
    return reply.prompt_tokens - reply.prompt_characters / CHARACTERS_PER_TOKEN


_RANDOM_EPISODES = 10
_SEARCH_STEPS = 50_000


class Estimate(NamedTuple):
    study: str
    model: str
    usage: Usage
    measured: bool
    """Whether episode lengths are the pool's own."""


class _Frames(NamedTuple):
    sampled: float
    """The number of distinct frames in the whole `sample` stage."""
    an_episode: float
    """Their number in an episode of the best agent, since the ensemble plays about as long."""
    measured: bool


def estimate_study(plan: StudyPlan, workspace: Workspace) -> Estimate:
    """With `search:llm`, `allow_llm_at_play` or `subsets` the estimate is rough, as the calls depend on what wins."""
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
        episodes, block = sum(counts.test_episodes(live).values()), counts.block or USUAL_BLOCK
        if evaluate.allow_llm_at_play:
            episodes += len(live) * CHOOSING_BLOCKS * block
        elif "search:llm" in live:
            episodes += block
        rate = np.mean([1 / interval for interval in {plan.evaluate.interval, *plan.evaluate.search.intervals}])
        searched = max(
            (plan.evaluate.search.budget_steps or _SEARCH_STEPS) * float(rate), MIN_EPISODES * frames.an_episode
        )
        searched *= "search:llm" in live
        labels += frames.sampled + min(label.audit.frames, frames.sampled)
        labels += label.audit.frames * (plan.situations.situations == "shipped")
        pools = plan.train.repeats * (1 + subset_count(len(plan.train.members), plan.evaluate.subsets))
        labels += pools * (episodes * frames.an_episode + searched)
        if live and evaluate.allow_llm_at_play and wants(evaluate, "distilled"):  # its teacher may be a live method
            labels += plan.train.repeats * MOST_LLM_CALLS
    elif label.llm_labels_frames:  # with `llm` beside it, the student's frames are among those already counted
        labels += min(label.student.frames, frames.sampled)
    situations = stored_situations(workspace.output(study, "situations"), "llm")[0]
    generations = [plan.situations.situations, plan.situations.rules].count("llm")
    rounds = label.discovery.revision.rounds if label.discovery and label.discovery.revision else 0
    description = label.description or ""
    usage = estimate_usage(settings, workspace.cache, description, situations, generations, round(labels), rounds)
    return Estimate(study, settings.model_name, usage, frames.measured)


def exam_calls(plan: LabelPlan) -> int:
    """Estimate the calls that a capable model's exam adds to those of the labels and the audit."""
    if not plan.llm_labels_frames or not plan.audit.exam:
        return 0
    known = USUAL_FRAMES if plan.student.sheet or has_shipped_labels(env_info(plan.env).name) else 0
    live = any(map(needs_llm, plan.labellers))
    return known + (max(0, USUAL_FRAMES - plan.audit.frames) if live else 2 * USUAL_FRAMES)


def estimate_text(estimates: Sequence[Estimate]) -> str:
    table = pd.DataFrame([{"study": one.study, "model": one.model, **one.usage._asdict()} for one in estimates])
    table["cost_usd"] = table["cost_usd"].astype(float)
    if len(table) > 1:
        table.loc[len(table)] = {"study": "total", "model": "", **table[list(Usage._fields)].sum(skipna=False)}
    table["minutes"] = table.pop("seconds") / 60
    formats = dict.fromkeys(Usage._fields[:3], "{:,.0f}".format)
    formats |= {"cost_usd": "{:.4f}".format, "minutes": "{:.1f}".format}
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
    wanted = plan.sample.repeats * plan.train.pool_size * (plan.sample.episodes or USUAL_EPISODES)
    episodes = read_table(sample, "episodes").to_pandas()
    if episodes.empty:
        an_episode = float(np.ceil(_random_lengths(plan) / interval).mean())
        return _Frames(wanted * an_episode, an_episode, measured=False)
    snapshots = read_table(sample, "moments", ["method", "frame"]).to_pandas().dropna()
    best = episodes.groupby("method")["score"].mean().idxmax()
    an_episode = snapshots.loc[snapshots["method"] == best, "frame"].nunique() / (episodes["method"] == best).sum()
    return _Frames(snapshots["frame"].nunique() * wanted / len(episodes), an_episode, measured=True)


def _random_lengths(plan: StudyPlan) -> np.ndarray:
    rng = np.random.default_rng(plan.sample.seed)
    lengths = np.zeros(_RANDOM_EPISODES)
    with closing(checked_env(plan.sample.env).create_env()) as env:
        for index in range(_RANDOM_EPISODES):
            env.reset(episode_seed(plan.sample.seed, 0, "sample", index))
            while lengths[index] < plan.sample.max_steps:
                lengths[index] += 1
                if env.step(env.random_action(rng)).done:
                    break
    return lengths
