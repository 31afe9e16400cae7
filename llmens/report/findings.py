"""Everything that the report says about one study, gathered from its logs."""

from dataclasses import dataclass, field

import pandas as pd

from llmens.envs.config import EnvInfo
from llmens.methods.choices import Choices
from llmens.situations.audit import Audit


@dataclass(frozen=True)
class Findings:
    """The tables have the columns of the SQL views of the same names, and this study's rows only."""

    study: str
    env_id: str
    env: EnvInfo
    capped: bool
    """Whether episodes were cut shorter than the published human and random scores assume."""
    episodes: pd.DataFrame
    """Of the `test` phase, those of subsets too. `same_policy` marks the methods that no repeat plays differently."""
    trained: list[str]
    """The members that each repeat trains afresh."""
    untrained: list[str]
    """The files and functions, which are the same in every repeat."""
    choices: list[Choices]
    """One for each repeat."""
    situations: pd.DataFrame
    reward_distribution: pd.DataFrame
    learning_curves: pd.DataFrame
    costs: pd.DataFrame
    """method, steps_to_choose, steps_to_test, llm_calls_to_prepare, llm_calls_in_test."""
    timeline: pd.DataFrame
    """method, step, agent, situation (its name, or null), reward: one test episode. Empty if nothing switches."""
    audits: list[Audit] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def situation_names(findings: Findings, labeller: str | None) -> dict[int, str]:
    own = findings.situations[findings.situations["labeller"] == labeller].sort_values("situation")
    return dict(zip(own["situation"], own["name"], strict=True))
