"""Write every file of the report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from llmens.core.files import write_text
from llmens.logs.parquet import write_table
from llmens.report.answer import answer_for
from llmens.report.exports import write_exports
from llmens.report.findings import Findings
from llmens.report.page import write_page
from llmens.report.subsets import of_whole_pool, study_results
from llmens.report.table import as_frame, as_latex, as_markdown
from llmens.report.text import write_csv


def write_report(folder: Path, findings: Sequence[Findings], seed: int) -> pd.DataFrame:
    """Returns the results of all the studies. The same findings and seed give the same bytes."""
    by_study = {found.study: study_results(found.study, found.env_id, found.episodes, seed) for found in findings}
    with_subsets = pd.concat(by_study.values(), ignore_index=True)
    write_table(folder, "results", with_subsets)
    write_exports(folder, findings, with_subsets)
    findings = [replace(found, episodes=of_whole_pool(found.episodes)) for found in findings]
    answers = {found.study: answer_for(found, of_whole_pool(by_study[found.study]), seed) for found in findings}
    results = of_whole_pool(with_subsets)
    write_text(folder / "table.md", as_markdown(results, answers))
    write_text(folder / "table.tex", as_latex(results))
    write_csv(folder / "table.csv", as_frame(results))
    write_page(folder, findings, with_subsets, answers, seed)
    return with_subsets
