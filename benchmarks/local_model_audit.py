"""How well a local vision model labels the shipped, model-labelled frames.

python benchmarks/local_model_audit.py [--model NAME] [--image-size 256] [--per-situation 8] [--no-reorder]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from llmens.envs.state import Frame
from llmens.llm.client import Llm
from llmens.llm.settings import LlmSettings
from llmens.rules.situation import Situation
from llmens.situations.audit import agreement
from llmens.situations.generate import shipped_description
from llmens.situations.label_sheet import LabelledFrames, shipped_labels
from llmens.situations.labellers.llm import label_request


def balanced_sample(labelled: LabelledFrames, per_situation: int, rng: np.random.Generator) -> list[int]:
    labels = np.array([-1 if label is None else label for label in labelled.labels])
    return [
        int(index)
        for situation in range(len(labelled.situations))
        for index in rng.permutation(np.flatnonzero(labels == situation))[:per_situation]
    ]


def option_scores(llm: Llm, env_name: str, situations: list[Situation], frames: list[Frame]) -> NDArray[np.float64]:
    """[frames and then a black one, options]: log-probabilities."""
    request = label_request(llm.settings, env_name, shipped_description(env_name) or "", situations)
    return np.array(
        [
            llm.ask(replace(request, frame=frame), lambda answer: ([score for _, score in answer.logprobs], "ok"))
            for frame in [*frames, np.zeros_like(frames[0])]
        ]
    )


def choices(scores: NDArray[np.float64], corrected: bool) -> NDArray[np.intp]:
    """The correction divides each option's probability by what it gets for the black frame."""
    return np.asarray((scores[:-1] - corrected * scores[-1]).argmax(axis=1))


def audit_env(llm: Llm, env_name: str, per_situation: int, reorder: bool) -> None:
    labelled = shipped_labels(env_name)
    rng = np.random.default_rng(0)
    sample = balanced_sample(labelled, per_situation, rng)
    frames = [labelled.snapshots[index].frame for index in sample]
    truth = [int(labelled.labels[index] or 0) for index in sample]
    episodes = [labelled.episodes[index] for index in sample]
    situations = labelled.situations
    scores = option_scores(llm, env_name, situations, frames)
    # Rotation moves every option, which reversal does not.
    rotated = option_scores(llm, env_name, [*situations[1:], situations[0]], frames) if reorder else None
    for corrected in (False, True):
        given = choices(scores, corrected)
        found = agreement(truth, given.tolist(), episodes, len(situations), labelled.source, rng)
        kept = "" if rotated is None else f"{np.mean(choices(np.roll(rotated, 1, axis=1), corrected) == given):.0%}"
        print(
            f"| {env_name} | {len(frames)} | {'yes' if corrected else 'no'} "
            f"| {found.balanced_accuracy:.0%} ({found.low:.0%} to {found.high:.0%}) | {round(found.kappa, 2) + 0:.2f} "
            f"| {np.bincount(given).max() / len(given):.0%} | {kept} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-500M-Instruct")
    parser.add_argument("--image-size", type=int, default=LlmSettings().local_image_size)
    parser.add_argument("--per-situation", type=int, default=8)
    parser.add_argument("--no-reorder", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cache", type=Path, default=Path("build/local_model_audit"))
    options = parser.parse_args()
    settings = LlmSettings(model=options.model, local_image_size=options.image_size)
    llm = Llm(settings, options.cache, study="audit", stage="label", device=options.device)
    print(f"{settings.model_name} at {settings.local_image_size} pixels\n")
    print("| Game | Frames | Corrected | Balanced accuracy (95%) | Kappa | Commonest answer | Same when reordered |")
    print("|---" * 7 + "|")
    for env_name in ("BattleZone", "Breakout", "MsPacman"):
        audit_env(llm, env_name, options.per_situation, not options.no_reorder)


if __name__ == "__main__":
    main()
