"""A report's `episodes.csv`: writing it, and reading it back, alone or joined with others."""

import csv
import math
from contextlib import suppress
from pathlib import Path

import pandas as pd

from llmens.core.errors import UserError
from llmens.core.objective import checked_name
from llmens.core.seeding import MAX_EPISODES
from llmens.core.typed_files import open_sheet
from llmens.experience.names import MethodName, parse_name
from llmens.report.text import write_csv
from llmens.selection.subsets import JOINER

_FLAGS = ("same_policy", "same_episode", "plays_best")
COLUMNS = ("study", "env", "method", "seed", "score", "repeat", *_FLAGS, "objective")
_OPTIONAL = COLUMNS[5:]
_TEST_SEEDS = range(1_600_000_000, 2_000_000_000)  # as `episode_seed` gave them before files had a `repeat`
MAX_BYTES = 100_000_000


def write_episodes(path: Path, episodes: pd.DataFrame) -> None:
    """Write the columns that the results of these episodes depend on."""
    names = [*COLUMNS[:7], *["same_episode"] * bool(episodes["same_episode"].any())]
    if "objective" in episodes and (episodes["objective"] != "return").any():
        names += ["plays_best", "objective"]
    table = episodes[names].astype({flag: int for flag in _FLAGS if flag in names})
    for name, limits in episodes.filter(regex="^limit:").items():
        total = name.replace("limit", "info", 1)
        table[total], table[name] = episodes[total].where(limits.notna()), limits
    write_csv(path, table.rename(columns=lambda name: name.replace(",", " ")))  # the header is split at every comma


def read_episodes(path: Path) -> pd.DataFrame:
    """Return a table with all the `COLUMNS`, of which the file needs five, and any `limit:KEY` with its `info:KEY`.

    Without `same_policy`, each repeat is taken to have its own policy, which gives the wider interval.
    """
    header, separator, lines, skipped = open_sheet(path, COLUMNS, _OPTIONAL, MAX_BYTES)
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    try:
        for cells in reader:
            if set(COLUMNS[:5]) <= set(names := [cell.strip().casefold() for cell in cells]):
                header = names  # each of several joined files brings its own
                continue
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ValueError("it has more cells than the header. Write a score with a decimal point")
            named = dict(zip(header, map(str.strip, cells), strict=False))
            row = [named.get(column, "") for column in COLUMNS]
            if any(row):
                rows.append(dict(zip(COLUMNS, _parsed(row), strict=True)) | _limits(named))
    except (csv.Error, ValueError) as error:
        raise UserError(f"{path}, line {skipped + reader.line_num}: {error}.") from None
    if not rows:
        raise UserError(f"{path} holds no episodes.")
    episodes = pd.DataFrame(rows)
    for study, own in episodes.groupby("study"):
        if own["repeat"].isna().all():
            episodes.loc[own.index, "repeat"] = _recorded_in_seeds(own["seed"])
        if problem := _problem(episodes.loc[own.index]):
            raise UserError(f"{path}: the study {study} {problem}.")
    return episodes.astype({"repeat": "int64"})


def _recorded_in_seeds(seeds: pd.Series) -> pd.Series:
    """Return the repeats of a study that has no column for them. It has one, unless its seeds are exactly llmens's.

    Those are equally long runs of consecutive test seeds, which start `MAX_EPISODES` apart.
    """
    repeats, episodes = divmod(seeds - seeds.min(), MAX_EPISODES)
    complete = seeds.nunique() == (repeats.max() + 1) * (episodes.max() + 1)
    return repeats * (complete and int(seeds.min()) in _TEST_SEEDS)


def _parsed(row: list[str]) -> tuple[str, str, str, int, float, float, bool, bool, bool, str]:
    study, env, method, seed, score, repeat, *flags, objective = row
    if not all(row[:5]):
        raise ValueError(f"its {COLUMNS[row.index('')]} is missing")
    if not (seed.isdecimal() and len(seed) <= 10):
        raise ValueError(f'the seed "{seed[:40]}" is not a whole number of at most 10 digits')
    if repeat and not (repeat.isdecimal() and len(repeat) <= 10):
        raise ValueError(f'the repeat "{repeat[:40]}" is not a whole number such as 0')
    for name, flag in zip(_FLAGS, flags, strict=True):
        if flag not in ("", "0", "1"):
            raise ValueError(f'its {name}, "{flag[:40]}", is neither 0 nor 1')
    objective = checked_name(objective.removeprefix("'") or "return")  # `write_csv` guards a leading minus
    marks = flags[0] == "1", flags[1] == "1", flags[2] == "1"
    return study, env, method, int(seed), _number("score", score), float(repeat or "nan"), *marks, objective


def _limits(cells: dict[str, str]) -> dict[str, float]:
    keys = [name.removeprefix("limit:") for name, cell in cells.items() if name.startswith("limit:") and cell]
    return {name: _number(name, cells.get(name, "")) for key in keys for name in (f"info:{key}", f"limit:{key}")}


def _number(name: str, cell: str) -> float:
    with suppress(ValueError):
        if math.isfinite(value := float(cell)):
            return value
    raise ValueError(f'the {name[:40]} "{cell[:40]}" is not a number such as -1234.5')


def _problem(episodes: pd.DataFrame) -> str | None:
    shared = episodes[["env", "objective", *episodes.filter(regex="^limit:")]]
    for column in shared.columns[shared.nunique(dropna=False) > 1]:
        return f"has more than one {column}. Give each its own study"
    if episodes["repeat"].isna().any():
        return "has a repeat in only some of its rows. Give each row one"
    twice = episodes.duplicated(["method", "repeat", "seed"]) | (
        episodes.duplicated(["method", "seed"]) & episodes["same_policy"]
    )
    for method, seed in episodes.loc[twice, ["method", "seed"]].to_numpy():
        return f"has the seed {seed} twice for {method}. Keep one run of each study"
    seeds = (
        pd.Series(zip(episodes["repeat"], episodes["seed"], strict=True), episodes["method"]).groupby(level=0).agg(set)
    )
    subsets = {parse_name(method).subset for method in seeds.index} - {""}
    pairs = all(len(set(subset.split(JOINER))) == subset.count(JOINER) + 1 == 2 for subset in subsets)
    if not (pairs or all(subset.isdecimal() and int(subset) for subset in subsets)):
        return "has subsets, after the / of a method, that are neither all pairs nor all sizes"
    for method, played in seeds.items():
        subset = parse_name(method).subset
        if str(MethodName("selected", subset=subset)) not in seeds or "selected" not in seeds:
            return f"has no episodes of selected to go with {method}"
        if not played <= seeds.get(best := str(MethodName("best_single", subset=subset)), set()):
            return f"lacks episodes of {best}, which must have played every seed that {method} did"
        if played.isdisjoint(seeds.get("random", set())):
            return f"lacks episodes of random, which must have played some of the seeds that {method} did"
    return None
