"""Load what the report says of situations: the members' sampled play, as each labeller sees it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from llmens.core.files import read_json
from llmens.envs.config import EnvInfo
from llmens.envs.state import StoredSnapshot
from llmens.experience.failures import Endings
from llmens.experience.views import sql_file, views_over
from llmens.report.situation_rows import LabelledPlay, SampledPlay
from llmens.rules.formula import Floats
from llmens.situations.labeller import Labeller
from llmens.situations.labellers.cluster import ClusterLabeller
from llmens.situations.labellers.registry import LABELLERS, load_labeller
from llmens.situations.labellers.rules import RulesLabeller
from llmens.situations.rules_file import shipped_rule_set
from llmens.situations.variables import variable_values, with_other_fields
from llmens.stages.label import LabelSummary
from llmens.workspace.paths import labeller_path
from llmens.workspace.stage_graph import Stage

_KEYS = ["method", "episode"]


def load_sampled_play(folders: Mapping[Stage, Path], env: EnvInfo, summary: LabelSummary) -> SampledPlay:
    sample, label = folders["sample"], folders["label"]
    endings, shipped = Endings.read(sample), shipped_rule_set(env)
    variables = summary.variables or with_other_fields(shipped.variables if shipped else [], env)
    views = views_over([label], ["labels", "advantages"], views_over([sample], ["steps"]))
    interval = read_json(sample / "made_from.json", "made_from")["plan"]["interval"]
    cells = f"FROM ({sql_file('episode_cells')}) WHERE repeat = 0 ORDER BY labeller, situation, agent, episode"
    rewards = views.sql(cells, params={"interval": interval}).df()
    labelled = {}
    for audit in summary.audits:
        name, count = audit.labeller, len(audit.situations)
        if labeller := _labeller_of_states(name, label):
            play, last = (_label(labeller, one) for one in (endings.play["state"], endings.episodes["last_state"]))
            shares = (play[:, None] == np.arange(count)).mean(axis=0)
        else:
            query = "SELECT method, episode, step, situation::DOUBLE AS situation FROM labels "
            query += "WHERE phase = 'sample' AND repeat = 0 AND labeller = $name ORDER BY step"
            logged = views.sql(query, params={"name": name}).df()
            play = endings.play.merge(logged, "left", on=[*_KEYS, "step"])["situation"].to_numpy()
            latest = logged.drop_duplicates(_KEYS, keep="last")
            last = endings.episodes.merge(latest, "left", on=_KEYS)["situation"].to_numpy()
            own = rewards[rewards["labeller"] == name]
            shares = np.bincount(own["situation"], own["steps"], count) / endings.episodes["steps"].sum()
        formulas = [rule.when for rule in labeller.rule_set.rules] if isinstance(labeller, RulesLabeller) else []
        labelled[name] = LabelledPlay(play, last, shares, formulas)
    return SampledPlay(
        endings=endings,
        values=variable_values(variables, endings.play["state"].tolist()),
        pool_endings=endings.of_pool(variables),
        member_endings=endings.of_members(variables),
        labelled=labelled,
        rewards=rewards,
        advantages=views.sql("FROM advantages ORDER BY ALL").df(),
    )


def _labeller_of_states(name: str, label: Path) -> Labeller | None:
    """Load a labeller that can label any logged state, and not only every K-th, without a model or a user's code."""
    if not issubclass(LABELLERS.get(name, object), RulesLabeller | ClusterLabeller):
        return None
    labeller = load_labeller(name, labeller_path(label, name))
    return labeller if labeller.looks_at == "state" else None


def _label(labeller: Labeller, states: pd.Series) -> Floats:
    labels = labeller.label([StoredSnapshot(None, np.asarray(state, np.float64)) for state in states])
    return np.array([label.situation for label in labels], np.float64)
