"""Test episodes read back from a report's `episodes.csv`, or from several joined."""

import csv
import math
from pathlib import Path

import pandas as pd

from llmens.config.subsets import JOINER, join_method, split_method
from llmens.errors import UserError
from llmens.seeds import MAX_EPISODES
from llmens.spreadsheets import open_sheet

COLUMNS = ("study", "env", "method", "seed", "score")
MAX_BYTES = 100_000_000


def read_episodes(path: Path) -> pd.DataFrame:
    """With the columns of the file, and `repeat`, which a seed's range tells."""
    header, separator, lines, skipped = open_sheet(path, COLUMNS, [], MAX_BYTES)
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ValueError("it has more cells than the header. Write a score with a decimal point")
            named = dict(zip(header, map(str.strip, cells), strict=False))
            row = [named.get(column, "") for column in COLUMNS]
            if any(row) and tuple(map(str.casefold, row)) != COLUMNS:  # joined files repeat their header
                rows.append(_parsed(row))
    except (csv.Error, ValueError) as error:
        raise UserError(f"{path}, line {skipped + reader.line_num}: {error}.") from None
    if not rows:
        raise UserError(f"{path} holds no episodes.")
    episodes = pd.DataFrame(rows, columns=COLUMNS)
    for study, own in episodes.groupby("study"):
        if problem := _problem(own):
            raise UserError(f"{path}: the study {study} {problem}.")
    first = episodes.groupby("study")["seed"].transform("min")
    return episodes.assign(repeat=(episodes["seed"] - first) // MAX_EPISODES)


def _parsed(row: list[str]) -> tuple[str, str, str, int, float]:
    study, env, method, seed, score = row
    if not all(row):
        raise ValueError(f"its {COLUMNS[row.index('')]} is missing")
    if not (seed.isdecimal() and len(seed) <= 10):
        raise ValueError(f'the seed "{seed[:40]}" is not a whole number of at most 10 digits')
    try:
        points = float(score)
    except ValueError:
        points = math.nan
    if not math.isfinite(points):
        raise ValueError(f'the score "{score[:40]}" is not a number such as -1234.5')
    return study, env, method, int(seed), points


def _problem(episodes: pd.DataFrame) -> str | None:
    if episodes["env"].nunique() > 1:
        return "has more than one env. Give each its own study"
    for method, seed in episodes.loc[episodes.duplicated(["method", "seed"]), ["method", "seed"]].to_numpy():
        return f"has the seed {seed} twice for {method}. Keep one run of each study"
    seeds = episodes.groupby("method")["seed"].agg(set)
    subsets = {split_method(method)[1] for method in seeds.index} - {""}
    pairs = all(len(set(subset.split(JOINER))) == subset.count(JOINER) + 1 == 2 for subset in subsets)
    if not (pairs or all(subset.isdecimal() and int(subset) for subset in subsets)):
        return "has subsets, after the / of a method, that are neither all pairs nor all sizes"
    for method, played in seeds.items():
        subset = split_method(method)[1]
        if join_method("selected", subset) not in seeds or "selected" not in seeds:
            return f"has no episodes of selected to go with {method}"
        for rival in ("random", join_method("best_single", subset)):
            if not played <= seeds.get(rival, set()):
                return f"lacks episodes of {rival}, which must have played every seed that {method} did"
    return None
