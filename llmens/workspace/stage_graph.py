"""The graph of a study's stages. The flows, the command line, `dvc.yaml` and the checks of provenance all follow it."""

from typing import Literal, NamedTuple

Stage = Literal["train", "situations", "sample", "label", "aggregate", "evaluate"]

JUDGING_KEYS = ("objective", "limits", "test_env", "test_env_kwargs")


class StageSpec(NamedTuple):
    purpose: str
    needs: tuple[Stage, ...] = ()
    """The earlier stages whose outputs it reads."""
    keys: tuple[str, ...] = ()
    """The keys of `params.yaml` that it is the first to read."""


STAGES: dict[Stage, StageSpec] = {
    "train": StageSpec(
        "Train a study's agents, and read its agent files.",
        keys=("env", "env_kwargs", "conditions", "wrappers", "pool", "pools", "seed", "repeats", *JUDGING_KEYS),
    ),
    "situations": StageSpec(
        "Define a study's situations, from an LLM, rules or a file.",
        keys=("description", "description_file", "situations", "rules", "variables"),
    ),
    "sample": StageSpec(
        "Let each agent play alone, logging every step.", needs=("train",), keys=("sample", "interval")
    ),
    "label": StageSpec(
        "Find situations where the agents differ, and give each sampled frame a situation.",
        needs=("train", "situations", "sample"),
        keys=("labellers", "student", "cluster", "tree", "revision", "audit", "llm"),
    ),
    "aggregate": StageSpec(
        "Work out each agent's mean reward in each situation.",
        needs=("situations", "sample", "label"),
        keys=("aggregate",),
    ),
    "evaluate": StageSpec(
        "Choose an ensemble, then test it against the best agent.",
        needs=("train", "situations", "sample", "label", "aggregate"),
        keys=("search", "evaluate", "subsets", "budget"),
    ),
}
