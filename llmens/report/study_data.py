"""The data of one study that the report is written from."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from llmens.envs.config import Condition, EnvInfo
from llmens.methods.choices import Choices
from llmens.report.situation_rows import SampledPlay
from llmens.rules.rule_set import RuleSet
from llmens.situations.audit import Audit

_CURVE_POINTS = 50


@dataclass(frozen=True)
class StudyData:
    """The tables have the columns of the SQL views of the same names, and this study's rows only."""

    study: str
    env_id: str
    env: EnvInfo
    capped: bool
    """Whether episodes were cut shorter than the published human and random scores assume."""
    episodes: pd.DataFrame
    """The test episodes, of subsets too, with the optional columns of `PairedScores`.

    As in `reference` and `members_played`, `score` is the objective's.
    """
    trained: list[str]
    """The members that each repeat trains afresh."""
    untrained: list[str]
    """The members that are files or functions, and so the same in every repeat."""
    choices: list[Choices]
    """The choices of each repeat."""
    situations: pd.DataFrame
    reward_distribution: pd.DataFrame
    learning_curves: pd.DataFrame
    costs: pd.DataFrame
    """It has the columns method, phase, steps and llm_calls."""
    timeline: pd.DataFrame
    """The steps of one test episode (method, step, agent, situation's name, reward), or none if nothing switches."""
    conditions: list[Condition] = field(default_factory=list)
    sampled: SampledPlay | None = None
    audits: list[Audit] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    checks: list[dict[str, Any]] = field(default_factory=list)
    """Great Expectations' results, each with its stage, suite, claim and success."""
    files: dict[str, str] = field(default_factory=dict)
    """The file of each member that has one, as the user gave it. Those that were screened out are included."""
    statistics: dict[str, str] = field(default_factory=dict)
    """The file of statistics of each member that plays with those of another checkpoint of its run."""
    screening: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row for each screened checkpoint, the best first: agent, trained_steps, episodes, steps, mean and went_on."""
    functions: list[str] = field(default_factory=list)
    """The members that are the user's own code."""
    controllers: dict[str, RuleSet] = field(default_factory=dict)
    """The controllers that play, by the name of their method."""
    wrappers: dict[str, list[str]] = field(default_factory=dict)
    """For each member from a file, the `module:Class` of its observation wrappers that are the user's own code."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The settings that the outputs were made with, by their keys in `params.yaml`."""
    sources: dict[str, str] = field(default_factory=dict)
    """What each member that played is: a file, a function, or a learner with its settings."""
    digests: dict[str, str] = field(default_factory=dict)
    """The start of the SHA-256 of each of the user's files that `evaluate` read."""
    test_env: str = ""
    """The environment of the test, in words, where it is not the study's."""
    reference: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The test's seeds played on the study's own environment, with the columns of `episodes`."""
    members_played: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The episodes that the members played alone before the test."""
    notes: list[str] = field(default_factory=list)
    """What the run left out or changed, and the user need not act on."""
    budget: int | None = None
    """The most steps of a repeat. Outputs from before there was one have only their episodes' steps in `costs`."""

    @property
    def same_episode(self) -> bool:
        """Whether every test seed gave the best member the very same episode."""
        return bool(self.episodes["same_episode"].any())

    @property
    def has_reference(self) -> bool:
        return {"selected", "best_single"} <= set(self.reference.get("method", []))

    @property
    def best_member(self) -> str:
        """The name of the best single agent, or none if the repeats differ in it."""
        names = {choice.recipes["best_single"].actors[0].name for choice in self.choices}
        return names.pop() if len(names) == 1 else ""

    @property
    def kept_the_best_member(self) -> bool:
        return all(one.recipes["selected"].key == one.recipes["best_single"].key for one in self.choices)

    @property
    def winners(self) -> list[tuple[str, int]]:
        """The methods that were selected, the commonest first, each with its number of repeats."""
        return Counter(choice.selected for choice in self.choices).most_common()

    @property
    def selected_an_ensemble(self) -> bool:
        """Whether any repeat did. The best agent with tuned randomness is none, and must not be credited as one."""
        return any(choice.selected not in ("best_single", "best_single_tuned") for choice in self.choices)

    def members_of(self, method: str) -> list[str]:
        return self.choices[0].recipes[method].simplest().needs([*self.untrained, *self.trained])

    def sources_of_selected(self, repeat: int = 0) -> list[str]:
        return self.choices[repeat].recipes["selected"].sources([*self.untrained, *self.trained])

    def file_of(self, member: str) -> str:
        """Name a member by the user's own files, where it has any."""
        statistics = f" (with the statistics {self.statistics[member]})" if member in self.statistics else ""
        return self.files.get(member, member) + statistics

    def situation_names(self, labeller: str | None) -> dict[int, str]:
        own = self.situations[self.situations["labeller"] == labeller].sort_values("situation")
        return dict(zip(own["situation"], own["name"], strict=True))

    def thinned_curves(self) -> pd.DataFrame:
        """Average the learning curves over equal stretches of each agent's training, and over the repeats."""
        curves = self.learning_curves.astype({"step": "int64", "score": "float64"})
        curves = curves.sort_values(["agent", "step", "score"])
        last = curves.groupby("agent")["step"].transform("max").clip(lower=1)
        stretches = curves.assign(stretch=np.ceil(curves["step"] * _CURVE_POINTS / last)).groupby(["agent", "stretch"])
        thinned = stretches.agg(step=("step", "max"), score=("score", "mean")).reset_index()
        return thinned.assign(study=self.study)[["study", "agent", "step", "score"]]
