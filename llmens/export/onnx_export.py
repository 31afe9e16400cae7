"""An ONNX export: which file is written, or why none is."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from llmens.core.errors import UserError
from llmens.core.objective import RETURN, Objective
from llmens.envs.config import EnvConfig
from llmens.envs.env import mask_in, mask_method
from llmens.envs.make import create_env, env_info
from llmens.export.folder import ONNX_FILE, Manifest, Score, earlier_export, write_folder
from llmens.export.onnx_actors import NotExactError
from llmens.export.onnx_check import Checked, Recording, check_files
from llmens.export.onnx_policy import write_policy
from llmens.export.readme import OnnxUse, judged_in_words, onnx_readme, score_in_words
from llmens.policies.policy import Policy

_DTYPES = {"onnx": "float32", "onnx-float64": "float64"}


class Candidate(NamedTuple):
    """A policy that may be written."""

    manifest: Manifest
    build: Callable[[], Policy]
    """It may raise `NotExactError`."""
    recordings: Sequence[Recording] = ()
    """Its first test episodes, in order."""


class Written(NamedTuple):
    text: str
    """What to tell the user."""
    is_distilled: bool
    """Whether the distilled network stands in for the policy that was asked for."""


def export_onnx(
    folder: Path,
    file_format: str,
    wanted: Candidate,
    distilled: Candidate | None,
    env: EnvConfig,
    cure: str,
) -> Written:
    """Write `wanted` if a graph can hold it, or else `distilled`. Refuse a file that loses the score of `wanted`.

    `cure` says how to get a distilled policy where there is none.
    """
    earlier_export(folder, ONNX_FILE)  # refuses now what the writing would refuse after the check
    manifest, origin, info, replaces = wanted.manifest, wanted.manifest.origin, env_info(env), ""
    objective = origin.objective if origin else RETURN
    if (info.space, info.actions) != (manifest.env_info.space, manifest.env_info.actions):
        raise UserError(f"this policy was made for {manifest.env_info.name}, whose spaces are not those of {env.id}.")

    def check(candidate: Candidate) -> Checked:
        if candidate.manifest.recipe.calls_llm:
            raise NotExactError("it calls an LLM")
        policy = candidate.build()
        plain, drawing = (write_policy(policy, _DTYPES[file_format], draws=draws) for draws in (False, True))
        files = [plain] if drawing.model == plain.model else [plain, drawing]
        # A distilled network that acts as its teacher did has the teacher's score.
        return check_files(files, policy, wanted.manifest, env, wanted.recordings)

    try:
        checked = check(wanted)
    except NotExactError as error:
        why_not = f"No ONNX file can play exactly as {manifest.method} does, since {error}."
        if distilled is None:
            raise UserError(f"{why_not} {cure}") from None
        manifest, replaces = distilled.manifest, f"{why_not} This is the network that was distilled from it."
        try:
            checked = check(distilled)
        except NotExactError as again:
            raise UserError(f"{why_not} Nor can one play as the distilled network, since {again}.") from None
    if not checked.keeps_score:
        raise UserError(_refusal(checked, objective, is_distilled=bool(replaces)))
    score, remarks = None, [replaces]
    if origin and origin.score:
        score = Score.of([one["return"] for one in checked.measures], origin.seed)
        own, tested = (judged_in_words(objective, one) for one in (checked.measures, origin.measures))
        if (score, own) != (origin.score, tested):
            remarks.append(f"The policy that was tested scores {score_in_words(origin.score)}{tested}.")
    masks, model = _mask_expression(env) if info.masked else "", checked.file.model
    use = OnnxUse(checked.file, env, masks, score, checked.measures, " ".join(filter(None, remarks)))
    readme = onnx_readme(manifest, use)
    write_folder(folder, ONNX_FILE, {ONNX_FILE: lambda path: path.write_bytes(model)}, readme)
    sentences = [f"Wrote {folder / ONNX_FILE} ({len(model) / 1000:,.0f} KB)."]
    sentences += [f"The file scores {score_in_words(score)}{own}."] if score else []
    return Written(" ".join(filter(None, sentences + remarks)), bool(replaces))


def _refusal(checked: Checked, objective: Objective, *, is_distilled: bool) -> str:
    cure = "Export the format `llmens`, which is the policy itself."
    cause = ""
    if is_distilled:
        cause = " No file can hold the policy itself, so this one holds the network that was distilled from it."
        cure += " To get the weaker network anyway, run `llmens export STUDY DIR --method distilled --format onnx`."
    elif checked.rounds_observations:
        cause = " Its float32 input rounds the environment's observations."
        cure = "Export the format `onnx-float64`, whose input keeps every digit."
    own, wanted = (
        f"{statistics.fmean(one['return'] for one in episodes):.6g}{judged_in_words(objective, episodes)}"
        for episodes in (checked.measures, checked.wanted)
    )
    return (
        f"the ONNX file scores {own}{',' * (objective != RETURN)} where the policy scores {wanted}, on the same "
        f"{len(checked.measures)} episodes, so it is not written.{cause} {cure}"
    )


def _mask_expression(config: EnvConfig) -> str:
    with closing(create_env(config.variants[0])) as env:
        env.reset(0)
        name, holder = ("observation", env.observation) if mask_in(env.last_info) is None else ("info", env.last_info)
        if mask_method(env.gym_env):
            return 'env.get_wrapper_attr("action_masks")()'
        return f'{name}["{"action_mask" if "action_mask" in holder else "action_masks"}"]'
