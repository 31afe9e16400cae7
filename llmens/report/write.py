"""Write every file of the report: the page, the tables, and what `dvc metrics` and `dvc plots` read."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from llmens.core.files import write_text
from llmens.experience.parquet import write_table
from llmens.report.answer import save_answers
from llmens.report.conclusion import Conclusion, conclude
from llmens.report.episode_files import write_episodes
from llmens.report.latex import ranked_tables
from llmens.report.page import write_page
from llmens.report.results import Results
from llmens.report.study_data import StudyData
from llmens.report.table import as_frame, as_latex, as_markdown
from llmens.report.text import markdown, markdown_message, markdown_table, write_csv


def write_report(folder: Path, studies: Sequence[StudyData], seed: int) -> pd.DataFrame:
    """Return the rows of the `results` view. The same data and seed give the same bytes."""
    episodes = pd.concat(
        data.episodes.assign(study=data.study, env=data.env_id).sort_values(["method", "repeat", "seed"])
        for data in studies
    )
    write_episodes(folder / "episodes.csv", episodes := episodes.reset_index(drop=True))
    results = Results(episodes, seed)
    write_table(folder, "results", stored := results.stored())
    write_csv(folder / "results.csv", stored)

    judged = list(zip(studies, results.studies, strict=True))
    metrics = {data.study: _metrics(data, own.rows) for data, own in judged}
    write_text(folder / "metrics.json", json.dumps(metrics, indent=1) + "\n")
    write_csv(folder / "plots" / "scores.csv", _with_label(results.rows[["study", "method", "mean"]]))
    write_csv(folder / "plots" / "learning_curves.csv", pd.concat(data.thinned_curves() for data in studies))
    write_csv(folder / "plots" / "reward_distribution.csv", _with_label(pd.concat(map(_rewards, studies))))

    conclusions = {data.study: conclude(data, own) for data, own in judged}
    save_answers(folder, (conclusion.answer for conclusion in conclusions.values()))
    sections = [*map(_in_markdown, conclusions.values()), as_markdown(results.rows)]
    write_text(folder / "table.md", "\n\n".join(sections) + "\n")
    write_text(folder / "table.tex", ranked_tables(studies, {name: one.ranking for name, one in conclusions.items()}))
    write_text(folder / "table1.tex", as_latex(results.rows))
    write_csv(folder / "table.csv", as_frame(results.rows))
    write_page(folder, studies, results, conclusions)
    return stored


def _in_markdown(conclusion: Conclusion) -> str:
    answer = conclusion.answer
    parts = [*conclusion.parts.items(), *(("Notice", notice) for notice in answer.notices)]
    tables = ([list(map(markdown, row[:-1])) for row in rows] for rows in (answer.best, conclusion.validated) if rows)
    paragraphs = [
        f"## {markdown(answer.study)}",
        markdown(answer.sentence),
        *map(markdown_table, tables),
        *map(markdown_message, answer.remarks + answer.costs),
        "\n".join(f"- **{title}:** {markdown_message(text)}" for title, text in parts),
    ]
    return "\n\n".join(paragraphs)


def _metrics(data: StudyData, rows: pd.DataFrame) -> dict[str, float | str | None]:
    """`dvc exp show` prints its columns in this order, so the winner, its score and its gain come first."""
    rows = rows.set_index("method")
    selected = rows.loc["selected"]
    figures = {"selected": selected["mean"], "gain": selected["gain"]}
    figures |= {**rows.loc[["random", "best_single"], "mean"], **selected[["gain_low", "gain_high"]]}
    figures |= {**selected[["success_rate"]].dropna()}
    rounded = {name: None if np.isnan(value) else float(f"{value:.6g}") for name, value in figures.items()}
    return {"winner": data.winners[0][0], **rounded, "verdict": selected["verdict"]}


def _with_label(bars: pd.DataFrame) -> pd.DataFrame:
    """Join the columns of names into `label`, because a DVC plot names its bars by one column."""
    return bars.assign(label=[" / ".join(names) for names in bars.drop(columns="mean").itertuples(index=False)])


def _rewards(data: StudyData) -> pd.DataFrame:
    cells = data.reward_distribution.dropna(subset="mean").sort_values("repeat")
    means = cells.groupby(["labeller", "agent", "situation"])["mean"].mean()
    names = {labeller: data.situation_names(labeller) for labeller in cells["labeller"].unique()}
    rows = [
        (data.study, labeller, agent, names[labeller][situation], mean)
        for (labeller, agent, situation), mean in means.items()
    ]
    return pd.DataFrame(rows, columns=["study", "labeller", "agent", "situation", "mean"]).astype({"mean": "float64"})
