"""The report's files for other programs: plain CSV, and what `dvc metrics` and `dvc plots` read."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from llmens.core.files import write_text
from llmens.report.episode_files import COLUMNS
from llmens.report.findings import Findings, situation_names
from llmens.report.subsets import of_whole_pool
from llmens.report.text import write_csv

_CURVE_POINTS = 50


def write_exports(folder: Path, findings: Sequence[Findings], results: pd.DataFrame) -> None:
    write_csv(folder / "results.csv", results)
    write_csv(folder / "episodes.csv", pd.concat(map(_episodes, findings)))
    metrics = {study: _metrics(rows) for study, rows in results.groupby("study", sort=False)}
    write_text(folder / "metrics.json", json.dumps(metrics, indent=1) + "\n")
    write_csv(folder / "plots" / "scores.csv", _labelled(of_whole_pool(results)[["study", "method", "mean"]]))
    write_csv(folder / "plots" / "learning_curves.csv", pd.concat(map(thinned_curves, findings)))
    write_csv(folder / "plots" / "reward_distribution.csv", _labelled(pd.concat(map(_rewards, findings))))


def _labelled(bars: pd.DataFrame) -> pd.DataFrame:
    """A DVC plot names its bars by one column."""
    return bars.assign(label=[" / ".join(names) for names in bars.drop(columns="mean").itertuples(index=False)])


def thinned_curves(findings: Findings) -> pd.DataFrame:
    """study, agent, step, score: means over equal stretches of each agent's training, and over the repeats."""
    curves = findings.learning_curves.astype({"step": "int64", "score": "float64"})
    curves = curves.sort_values(["agent", "step", "score"])
    last = curves.groupby("agent")["step"].transform("max").clip(lower=1)
    stretches = curves.assign(stretch=np.ceil(curves["step"] * _CURVE_POINTS / last)).groupby(["agent", "stretch"])
    thinned = stretches.agg(step=("step", "max"), score=("score", "mean")).reset_index()
    return thinned.assign(study=findings.study)[["study", "agent", "step", "score"]]


def _episodes(findings: Findings) -> pd.DataFrame:
    episodes = findings.episodes.sort_values(["method", "repeat", "seed"])
    episodes = episodes.assign(study=findings.study, env=findings.env_id).astype({"same_policy": int})
    return episodes[list(COLUMNS)]


def _metrics(rows: pd.DataFrame) -> dict[str, float | str | None]:
    rows = rows.set_index("method")
    figures = {method: rows.at[method, "mean"] for method in ("random", "best_single", "selected")}
    figures |= {column: rows.at["selected", column] for column in ("gain", "gain_low", "gain_high")}
    rounded = {name: None if np.isnan(value) else float(f"{value:.6g}") for name, value in figures.items()}
    return {**rounded, "verdict": rows.at["selected", "verdict"]}


def _rewards(findings: Findings) -> pd.DataFrame:
    cells = findings.reward_distribution.dropna(subset="mean").sort_values("repeat")
    means = cells.groupby(["labeller", "agent", "situation"])["mean"].mean()
    names = {labeller: situation_names(findings, labeller) for labeller in cells["labeller"].unique()}
    rows = [
        (findings.study, labeller, agent, names[labeller][situation], mean)
        for (labeller, agent, situation), mean in means.items()
    ]
    return pd.DataFrame(rows, columns=["study", "labeller", "agent", "situation", "mean"]).astype({"mean": "float64"})
