"""The README of an export: how well the policy plays, what it is made of, what it takes, and the lines that run it."""

import keyword
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from llmens.core.objective import RETURN, Measures, Objective, is_over
from llmens.core.statistics import Interval, interval_decimals
from llmens.core.user_code import IN_PROCESS
from llmens.envs.config import EnvConfig
from llmens.envs.preprocessing import Preprocessor
from llmens.envs.secrets import as_python
from llmens.envs.wrappers import parse_wrapper
from llmens.envs.wrapping import user_references
from llmens.export.folder import README_MARK, Manifest, Score

if TYPE_CHECKING:
    from llmens.export.onnx_actors import OnnxInputs, OnnxPolicy

_IMPORTABLE = re.compile(rf"(?!{IN_PROCESS}:)[^\W\d][\w.]*:[^\W\d][\w.]*")
_END = ["    score, steps, done = score + reward, steps + 1, terminated or truncated", "print(score)"]


class OnnxUse(NamedTuple):
    """What the README of an ONNX file says beyond its manifest."""

    file: "OnnxPolicy"
    env: EnvConfig
    masks: str
    """The expression that gives the allowed actions."""
    score: Score | None
    measures: Sequence[Measures]
    """The file's own, on the seeds of the test."""
    remarks: str
    """How the file differs from the policy that was asked for."""


def score_in_words(score: Score) -> str:
    bounds = [] if score.low is None or score.high is None else [Interval(score.mean, score.low, score.high)]
    decimals = interval_decimals(bounds, max(0, 3 - len(f"{abs(score.mean):.0f}")))
    interval = (
        "" if score.low == score.high else f" (95% interval {score.low:.{decimals}f} to {score.high:.{decimals}f})"
    )
    return f"{score.mean:.{decimals}f}{interval} over {score.episodes} test episodes"


def judged_in_words(objective: Objective, episodes: Sequence[Measures]) -> str:
    """Return the clause that follows a mean return, with the figures of any other objective and of the limits."""
    if objective == RETURN or not episodes:
        return ""
    key = objective.measure.partition(":")[2]
    name = objective.in_words.removesuffix(key) + _literal(key) * bool(key)
    figures = [f"{name} of {objective.terms_of(episodes).mean():z.4g}"]
    figures *= objective.name != "return"
    for key, limit in objective.limits.items():
        total = Objective(name=f"info:{key}").terms_of(episodes).mean()
        side = "over" if is_over(total, limit) else "within"
        figures.append(f"mean total of {_literal(key)} of {total:.4g} ({side} {limit:g})")
    return f", with a {' and a '.join(figures)}"


def llmens_readme(manifest: Manifest, preprocessors: Mapping[str, Preprocessor]) -> str:
    """`preprocessors` holds the preprocessing of each member that has a checkpoint."""
    code = {one.name: one.function for one in manifest.members if one.function}
    code |= {actor.name: actor.function for actor in manifest.recipe.actors if actor.function}
    code |= {
        one: one
        for preprocessor in preprocessors.values()
        if preprocessor.wrapping
        for one in user_references(preprocessor.wrapping.wrappers)
    }
    labeller = manifest.recipe.labeller_name or ""
    code |= {labeller: labeller} if ":" in labeller else {}
    modules = {"llmens"}
    arguments = ['"."']
    if code:
        arguments.append(f"functions={{{', '.join(f'{name!r}: {_code(one, modules)}' for name, one in code.items())}}}")
    if manifest.recipe.calls_llm:
        arguments.append('llm={"backend": "openai"}')
    env = (manifest.env or EnvConfig(id=f"{IN_PROCESS}:make_env")).variants[0]
    making = [_code(env.id, modules) if env.id.startswith(f"{IN_PROCESS}:") else repr(env.id), *_keywords(env.kwargs)]
    if env.wrappers:
        wrappers = (_code(one, modules) if one.startswith(f"{IN_PROCESS}:") else repr(one) for one in env.wrappers)
        making.append(f"wrappers=[{', '.join(wrappers)}]")
    lines = [
        f"policy = llmens.load({', '.join(arguments)})",
        f"env = llmens.make_env({', '.join(making)})",
        "observation, info = env.reset(seed=0)",
        "score, steps, reward, done = 0.0, 0, 0.0, False",
        _loop(manifest),
        f"    action, _ = policy.predict(observation, env=env{', reward=reward' * manifest.recipe.reads_rewards})",
        "    observation, reward, terminated, truncated, info = env.step(action)",
    ]
    preprocessing = [
        "Give `predict` the environment's observations as they are, once a step, and call `policy.reset()` before "
        "each further episode. Each member does its own preprocessing, normalisation included. Leave "
        "`deterministic` off: it stops any exploration, sampling and random tie-breaks, and so may change the score.",
        "\n".join(
            f"- {_literal(name)} sees {_preprocessor_in_words(preprocessor)}."
            for name, preprocessor in preprocessors.items()
        ),
    ]
    lines.insert(0, f"import {', '.join(sorted(modules))}")
    return _page(
        manifest,
        manifest.origin.score if manifest.origin else None,
        manifest.origin.measures if manifest.origin else [],
        [],
        preprocessing,
        "These lines need llmens.",
        lines,
    )


def onnx_readme(manifest: Manifest, use: OnnxUse) -> str:
    chance = "The file draws nothing at random. It takes the likeliest action, and gives a tie to the lowest."
    if use.file.draws:
        chance = (
            "The file explores, samples and breaks ties at random as the policy does, since it scores less without. "
            "Each new session repeats the same draws, so keep one session for all episodes."
        )
    needs = "The file needs only onnxruntime, and these lines also Gymnasium."
    interface = _onnx_interface(use.file.inputs)
    return _page(manifest, use.score, use.measures, [use.remarks, chance], interface, needs, _onnx_lines(manifest, use))


def python_readme(manifest: Manifest, members: Sequence[str]) -> str:
    env, origin = manifest.env_info, manifest.origin
    seen = "the game's RAM" if env.kind == "atari" else "the observation, as `gymnasium.spaces.flatten` gives it"
    paragraphs = [
        f"# The controller {_literal(manifest.method)} for {_literal(env.name)}",
        f"It scores {score_in_words(origin.score)}." if origin and origin.score else "It was not tested.",
        "That score includes random actions, which the function does not take." * bool(manifest.recipe.epsilon),
        f"`controller.py` needs only Python. Its function `act` takes {seen}, and returns the action"
        + (" as a list." if env.vector_actions else ".")
        + " Pass the allowed actions as `action_masks`." * env.masked,
        f"In some situations it calls {', '.join(map(_literal, members))}. Pass `members`, which maps each of these "
        "names to a function from that observation to an action. One with memory must see the other steps too."
        * bool(members),
        "`controller.yaml` is the same controller, to edit and put in a pool.",
        README_MARK,
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _page(
    manifest: Manifest,
    score: Score | None,
    measures: Sequence[Measures],
    remarks: list[str],
    preprocessing: list[str],
    needs: str,
    lines: list[str],
) -> str:
    origin, conditions = manifest.origin, manifest.env.conditions if manifest.env else []
    objective, result = origin.objective if origin else RETURN, "It was not tested. `llmens.evaluate` measures a score."
    if score:
        result = f"It scores {score_in_words(score)}{judged_in_words(objective, measures)}."
    if origin and origin.best_single:
        judged = judged_in_words(objective, origin.best_measures)
        result += f" The best single agent scores {score_in_words(origin.best_single)}{judged}."
    if objective.name != "return":
        result += f" Scores are returns, and the study's objective was {_literal(objective.name)}."
    if objective.limits and not score:
        result += " Whether it keeps the study's limits is not known."
    if score and origin and origin.has_test_env:
        result += " These episodes are of the environment that it was chosen on. The report has those of `test_env`."
    if score and conditions:
        result += f" Episodes took turns among the conditions {', '.join(_literal(one.name) for one in conditions)}."
    sources = origin.sources if origin else {one.name: one.function or "" for one in manifest.members}
    members = "\n".join(f"- {_literal(name)}{f': {_literal(one)}' if one else ''}" for name, one in sources.items())
    code = "\n".join([*lines, *_END])
    if IN_PROCESS + "_" in code:
        needs += f" A name that starts with `{IN_PROCESS}_` stands for an object of your program: define it first."
    paragraphs = [
        f"# The policy {_literal(manifest.method)} for {_literal(manifest.env_info.name)}",
        result,
        *remarks,
        "## Run it",
        f"{needs} Run them in this folder.",
        f"````python\n{code}\n````" if "```" in code else f"```python\n{code}\n```",
        "## Preprocessing",
        *preprocessing,
        "## Members",
        "It is one network, taught by a policy of these agents:" * (manifest.method == "distilled"),
        "It is one network, which learnt from these agents:" * ([one.name for one in manifest.members] == ["fused"]),
        members or "It acts by formulas alone.",
        README_MARK,
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _onnx_interface(inputs: "OnnxInputs") -> list[str]:
    env, history = inputs.env, inputs.history
    what = "observation, flattened by `gymnasium.spaces.flatten`" if inputs.is_flattened else "observation, unscaled"
    what = f"The environment's {what}"
    if history.max_pool:
        what += f", as the brighter of the last two of a step's {env.frame_skip} emulator frames"
    if history.stack > 1:
        filler = "the first one" if history.pad == "repeat" else "the values in the lines" if history.fill else "zeros"
        what += f". The last {history.stack} of them, oldest first, filled with {filler} when an episode starts"
    rows = [f"| Input `observation` | {inputs.dtype} [batch, {', '.join(map(str, inputs.shape))}] | {what} |"]
    if env.masked:
        rows.append(f"| Input `action_masks` | bool [batch, {env.actions}] | True for each allowed action |")
    if inputs.takes_new_life:
        rows.append("| Input `new_life` | bool [batch] | True at the first step of an episode or a life |")
    shape = ", ".join(["batch", *map(str, inputs.example_action.shape)])
    rows.append(f"| Output `action` | {inputs.example_action.dtype} [{shape}] | What the environment's `step` takes |")
    inside = "Normalisation, resizing, masks and the scaling of actions are inside the graph."
    return ["\n".join(["| Tensor | Type | Is |", "|---|---|---|", *rows]), inside]


def _loop(manifest: Manifest) -> str:
    """End the episode where the test did. Some environments never end by themselves."""
    return f"while not done and steps < {manifest.max_steps}:" if manifest.max_steps else "while not done:"


def _onnx_lines(manifest: Manifest, use: OnnxUse) -> list[str]:
    inputs, history, modules = use.file.inputs, use.file.inputs.history, {"gymnasium", "numpy", "onnxruntime"}
    before, during = list[str](), list[str]()
    given = "observation"
    if inputs.is_flattened:
        given, space = "gymnasium.spaces.flatten(space, observation)", "env.observation_space"
        if unread := inputs.env.space.get("unread"):
            space = f"gymnasium.spaces.Dict([part for part in {space}.items() if part[0] not in {unread!r}])"
        before.append(f"space = {space}")
    if history.stack > 1:
        filler = f"{given}.copy()" if history.pad == "repeat" else f"numpy.zeros_like({given})"
        filler = f"numpy.reshape({list(history.fill)}, {given}.shape)" if history.fill else filler
        before.append(f"stack = [{filler}] * {history.stack}")
        during.append(f"stack = [*stack[1:], {given}.copy()]")
        given = "stack"
    feeds = [f'"observation": numpy.{inputs.dtype}([{given}])']
    if inputs.env.masked:
        feeds.append(f'"action_masks": numpy.bool_([numpy.hstack({use.masks})])')
    if inputs.takes_new_life:
        before.append("lives = numpy.inf")
        during.append('new_life, lives = info["lives"] < lives, info["lives"]')
        feeds.append('"new_life": numpy.bool_([new_life])')
    lines = [
        'policy = onnxruntime.InferenceSession("policy.onnx")',
        *map(as_python, _gymnasium_lines(use, modules)),
        "observation, info = env.reset(seed=0)",
        "score, steps, done = 0.0, 0, False",
        *before,
        _loop(manifest),
        *(f"    {line}" for line in during),
        f'    [actions] = policy.run(["action"], {{{", ".join(feeds)}}})',
        "    observation, reward, terminated, truncated, info = env.step(actions[0])",
    ]
    modules |= {"os" for line in lines if "os.environ" in line}
    return [f"import {', '.join(sorted(modules))}", *lines]


def _gymnasium_lines(use: OnnxUse, modules: set[str]) -> list[str]:
    """Return the lines that make the environment without llmens."""
    config, inputs, env = use.env.variants[0], use.file.inputs, use.file.inputs.env
    skips = inputs.history.max_pool and env.kind == "atari"
    if _IMPORTABLE.fullmatch(config.id) or config.id.startswith(f"{IN_PROCESS}:"):
        note = "  # its frames must be max-pooled, as described below" * skips
        lines = [f"env = {_code(config.id, modules)}({', '.join(_keywords(config.kwargs))}){note}"]
    else:
        modules |= {"ale_py"} if env.sticky is not None or config.id.startswith("ALE/") else set()
        kwargs = config.kwargs | ({"frameskip": 1} if skips else {})
        lines = [f"env = gymnasium.make({', '.join([repr(config.id), *_keywords(kwargs)])})"]
        lines += [f"env = gymnasium.wrappers.MaxAndSkipObservation(env, {env.frame_skip})"] * skips
    for call in map(parse_wrapper, config.wrappers):
        arguments = ["env", *map(repr, call.args), *_keywords(call.kwargs)]
        lines.append(f"env = {_code(call.reference, modules)}({', '.join(arguments)})")
    return lines


def _code(reference: str, modules: set[str]) -> str:
    """Return the expression for `module:name`, and add its module to those that the lines import."""
    module, _, name = reference.partition(":")
    if module == "__main__" or not _IMPORTABLE.fullmatch(reference):
        return f"{IN_PROCESS}_" + re.sub(r"\W", "", name.rpartition(".")[2])
    modules.add(module)
    return f"{module}.{name}"


def _keywords(kwargs: Mapping[str, object]) -> list[str]:
    return [
        f"{key}={value!r}" if key.isidentifier() and not keyword.iskeyword(key) else f"**{ {key: value}!r}"
        for key, value in kwargs.items()
    ]


def _literal(text: str) -> str:
    """Show a user's text in Markdown as it is, without any character that steers a terminal."""
    shown = "".join(character if character.isprintable() else " " for character in text)
    return "`" + " ".join(shown.replace("`", "'").split()) + "`"


def _preprocessor_in_words(preprocessor: Preprocessor) -> str:
    words = {"grey": f"the frame in grey, at {preprocessor.size} by {preprocessor.size}", "image": "the image"}
    text = words.get(preprocessor.kind, "the state as a flat vector")
    text += ", as the brighter of the emulator's last two" * preprocessor.max_pool
    text += f", behind {', '.join(map(_literal, preprocessor.wrapping.wrappers))}" if preprocessor.wrapping else ""
    return text + f", in a stack of the last {preprocessor.stack}" * (preprocessor.stack > 1)
