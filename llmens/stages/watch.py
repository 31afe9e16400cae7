"""`watch`: a test episode of a method beside the same episode of the best single agent."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from llmens.core.errors import UserError
from llmens.envs.config import condition_index
from llmens.envs.failures import playing
from llmens.envs.state import decode_png, encode_png
from llmens.experience.names import parse_name
from llmens.experience.parquet import read_table
from llmens.experience.rollout import advance
from llmens.policies.episode import Episode
from llmens.policies.spec import PolicySpec, Resources
from llmens.report.video import VideoFrame, is_our_video, write_video
from llmens.stages.evaluate import evaluated_spec
from llmens.workspace.paths import Workspace
from llmens.workspace.plans import EvaluatePlan
from llmens.workspace.provenance import as_evaluated
from llmens.workspace.run_context import RunContext


def record_video(plan: EvaluatePlan, workspace: Workspace, method: str, episode: int, path: Path) -> None:
    if path.exists() and path != workspace.video(plan.study) and not is_our_video(path):
        raise UserError(f"{path} is not a video that this command wrote, and is left as it is. Give another --out.")
    today, plan = plan, as_evaluated(workspace, plan.study)
    best = parse_name("best_single").in_subset(parse_name(method).subset)
    specs = {name: evaluated_spec(workspace, plan.study, name) for name in (method, best)}
    logged = read_table(workspace.finished(plan.study, "evaluate"), "episodes").to_pylist()
    tested = [row for row in logged if (row["repeat"], row["phase"]) == (0, "test")]
    own = [row for row in tested if row["method"] == method] or [row for row in tested if row["method"] == best]
    if episode not in (seeds := {row["episode"]: row["seed"] for row in own}):
        raise UserError(f"--episode {episode}: the test episodes of {method} are 0 to {len(seeds) - 1}.")
    if specs[method].calls_llm:
        now, then = (one.llm and one.llm.model_dump(exclude={"base_url"}) for one in (today, plan))
        if now != then:
            raise UserError(f"{method} was tested with other settings of llm. Give the same ones to record it.")
        plan = plan.model_copy(update={"llm": today.llm})  # today's address and caps
    with ExitStack() as open_models:
        context = RunContext(workspace, plan, 0, plan.evaluate.max_steps, None).for_test
        resources = context.resources("cpu", open_models)
        envs = resources.envs
        assert envs
        if not envs.info.renders:
            raise UserError(f"{context.plan.env.id} does not render `rgb_array` frames, so there is nothing to record.")
        seed, steps = seeds[episode], plan.evaluate.max_steps
        sides = {name: _video_frames(resources, name, spec, seed, steps) for name, spec in specs.items()}
        if conditions := context.plan.env.conditions:
            condition = conditions[condition_index(seed, len(conditions))]
            sides = {f"{name} ({condition.name})": frames for name, frames in sides.items()}
        if not envs.checked.side_by_side:
            sides = {name: _played_out(frames) for name, frames in sides.items()}
        write_video(path, sides, fps=max(1, 60 // envs.info.frame_skip) if envs.info.frame_skip else 30)


def _played_out(frames: Iterator[VideoFrame]) -> Iterator[VideoFrame]:
    """Play the whole episode now, and keep its frames compressed until they are written."""
    kept = [(encode_png(frame.pixels), frame[1:]) for frame in frames]
    return (VideoFrame(decode_png(png), *rest) for png, rest in kept)


def _video_frames(
    resources: Resources, method: str, spec: PolicySpec, seed: int, max_steps: int
) -> Iterator[VideoFrame]:
    assert resources.envs
    episode = Episode(0, seed)
    with playing(method), closing(resources.envs.take()) as env:
        episode.env_state = env
        env.reset(episode.seed)
        policy = spec.build(resources)
        situations = resources.labeller(spec.labeller_name).situations if spec.labeller_name else []
        while not episode.done:
            advance(policy, [(episode, env)], max_steps)
            situation = None if episode.situation is None else situations[episode.situation].name
            yield VideoFrame(env.frame, situation, spec.actors[episode.actor].name, episode.score)
