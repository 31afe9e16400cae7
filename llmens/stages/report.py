"""`report`: load each study's published outputs, and write the report from them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from os.path import normpath
from pathlib import Path
from typing import Any

import pandas as pd

from llmens.agents.agent import FileMember, FunctionMember
from llmens.core.files import read_json
from llmens.core.objective import Objective
from llmens.core.seeding import HELD_OUT
from llmens.core.settings import parse
from llmens.envs.config import EnvConfig, EnvInfo
from llmens.experience.measures import scored_episodes
from llmens.experience.names import AGENT_PREFIX, BEST, parse_name
from llmens.experience.views import Connection, sql_file, translate_errors, views_over
from llmens.methods.choices import Choices
from llmens.methods.controller import NAME as CONTROLLER
from llmens.policies.policy import consulted
from llmens.report.study_data import StudyData
from llmens.report.text import shortened
from llmens.report.write import write_report
from llmens.stages.label import LabelSummary
from llmens.stages.sampled_play import load_sampled_play
from llmens.training.settings import TrainedMember
from llmens.workspace.copies import as_given
from llmens.workspace.members import Member
from llmens.workspace.paths import Workspace, choices_path
from llmens.workspace.plans import ReportPlan, TrainPlan
from llmens.workspace.pool_record import PoolRecord, with_playing_members
from llmens.workspace.provenance import begin_report, check_compatible
from llmens.workspace.stage_graph import STAGES, Stage

_WHOLE_GAME_FRAMES = 108_000


def report_studies(studies: Sequence[ReportPlan], workspace: Workspace) -> pd.DataFrame:
    """Write and publish the report, and return the rows of the `results` view."""
    with translate_errors():
        data = [load_study_data(plan, workspace) for plan in studies]
    staging_dir = begin_report(workspace, [plan.study for plan in studies])
    results = write_report(staging_dir, data, studies[0].seed)
    workspace.publish(staging_dir)
    return results


def load_study_data(plan: ReportPlan, workspace: Workspace) -> StudyData:
    check_compatible(workspace, plan)
    folders = {stage: workspace.finished(plan.study, stage) for stage in STAGES}
    views = views_over(folders.values())
    views.execute(sql_file("situation_steps"))
    pool, notes = (
        read_json(folders["train"] / "pool.json", "pool"),
        read_json(folders["evaluate"] / "notes.json", "notes"),
    )
    env = EnvInfo.model_validate(pool["env"])
    labelled = LabelSummary.load(folders["label"])
    choices = [Choices.load(choices_path(folders["evaluate"], repeat)) for repeat in range(plan.repeats)]
    made_with = {stage: read_json(folder / "made_from.json", "made_from")["plan"] for stage, folder in folders.items()}
    trained_with = parse(TrainPlan, made_with["train"], str(folders["train"] / "made_from.json"))
    members = with_playing_members(trained_with, workspace).members
    trained = [member.name for member in members if isinstance(member, TrainedMember)]
    played = pd.concat(scored_episodes(folders[one], trained_with.objective) for one in ("train", "sample", "evaluate"))
    if played["success"].notna().any():  # an environment may report it only on success
        played["success"] = played["success"].fillna(0)
    played["same_policy"] = played["method"].isin(_same_in_every_repeat(choices, trained))
    played["plays_best"] = played["method"].isin(_names_of_the_best(choices))
    episodes, reference = (played[played["phase"] == phase].reset_index(drop=True) for phase in HELD_OUT)
    episodes["same_episode"] = notes.get("same_episode", False)
    reference["same_episode"] = notes.get("same_reference", False)
    has_llm = bool(made_with["label"]["llm"])  # without a model, the labellers are our own defaults

    record, given = PoolRecord.load(folders["train"]), as_given(workspace)
    files = {one.name: given(one.file) for one in trained_with.members if isinstance(one, FileMember)}
    files = {name: file for name, file in files.items() if file}
    in_pool = {AGENT_PREFIX + name: one for name, one in trained_with.controllers.items()}
    return StudyData(
        study=plan.study,
        env_id=plan.env.id,
        env=env,
        capped=plan.max_steps * (env.frame_skip or 1) < _WHOLE_GAME_FRAMES,
        episodes=episodes,
        trained=trained,
        untrained=[member.name for member in members if not isinstance(member, TrainedMember)],
        choices=choices,
        situations=views.sql("FROM situations ORDER BY ALL").df(),
        reward_distribution=views.sql("FROM reward_distribution ORDER BY ALL").df(),
        learning_curves=views.sql("FROM learning_curves ORDER BY ALL").df(),
        costs=costs_of(views, "spending" if "budget" in notes else "episodes", labelled.llm_requests),
        timeline=_timeline(views, choices[0], set(episodes["method"])),
        conditions=plan.env.conditions,
        sampled=load_sampled_play(folders, env, labelled),
        audits=labelled.audits,
        notices=[*pool["notices"], *labelled.notices * has_llm, *notes["notices"]],
        notes=[] if has_llm else labelled.notices,
        test_env=_env_in_words(trained_with.test_env, plan.env) if trained_with.test_env else "",
        reference=reference[~reference["method"].str.contains("/", regex=False)],
        members_played=played[~played["phase"].isin(HELD_OUT) & played["method"].str.startswith(AGENT_PREFIX)],
        budget=notes.get("budget"),
        checks=[{"stage": stage, **check} for stage, folder in folders.items() for check in _checks(folder)],
        files=files,
        statistics={name: normpath(Path(files.get(name, "")).parent / path) for name, path in record.borrowed.items()},
        screening=_screening(played, record, trained_with.objective),
        functions=[member.name for member in members if isinstance(member, FunctionMember)],
        controllers={
            name: controller
            for name, spec in choices[0].recipes.items()
            if (controller := spec.actors[0].controller if name == CONTROLLER else in_pool.get(name))
        },
        wrappers={member.name: member.references for member in members if isinstance(member, FileMember)},
        settings=_settings(made_with),
        sources={one.name: _source(one, files) for one in members},
        digests={
            given(name.removesuffix(f"@{content}")): content[:16]
            for name, content in made_with["evaluate"]["inputs"].items()
            if given(name)
        },
    )


def _env_in_words(config: EnvConfig, own: EnvConfig) -> str:
    """Name an environment, with those of its arguments that differ from the study's."""
    changed = [f"{key}={value}" for key, value in config.kwargs.items() if own.kwargs.get(key) != value]
    return config.id + f" with {shortened(', '.join(changed), 120)}" * bool(changed)


def _settings(made_with: dict[Stage, dict[str, Any]]) -> dict[str, str]:
    """Return the settings in the stages' stored plans, by their keys in `params.yaml`."""
    evaluate, sample, label = made_with["evaluate"], made_with["sample"], made_with["label"]
    env = dict(evaluate["env"])
    sections = {
        "env": env.pop("id"),
        "env_kwargs": env.pop("kwargs", {}),
        **env,
        "test_env": evaluate.get("test_env", {}).get("id"),
        "test_env_kwargs": evaluate.get("test_env", {}).get("kwargs"),
        "objective": evaluate.get("objective", {}).get("name"),
        "limits": evaluate.get("objective", {}).get("limits"),
        **{key: evaluate.get(key) for key in ("seed", "repeats", "interval", "labellers", "subsets")},
        **{key: made_with["situations"].get(key) for key in ("situations", "rules")},
        "llm": {key: value for key, value in (label["llm"] or {}).items() if key in ("backend", "model")},
        **{name: label.get(name) for name in ("student", "cluster") if name in label["labellers"]},
        **{key: value for key, value in (label.get("discovery") or {}).items() if key in ("tree", "revision")},
        "sample": {key: sample[key] for key in ("episodes", "max_steps", "epsilon")},
        "aggregate": made_with["aggregate"]["aggregate"],
        **{key: evaluate[key] for key in ("search", "evaluate")},
    }
    return dict(_flattened(sections))


def _flattened(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None and value != []:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _source(member: Member, files: dict[str, str]) -> str:
    if isinstance(member, TrainedMember):
        settings = member.settings.model_dump(mode="json") | {"env_kwargs": member.env_kwargs or {}}
        learner = settings.pop("learner")
        return ", ".join([f"Trained here by {learner}", *map(": ".join, _flattened(settings))])
    if isinstance(member, FunctionMember):
        return f"The function {member.function}"
    return files.get(member.name, "A model that was passed from Python")


def _screening(played: pd.DataFrame, record: PoolRecord, objective: Objective) -> pd.DataFrame:
    rows = played[played["phase"] == "screen"].groupby("method")
    rows = rows.agg(
        episodes=("steps", "size"), steps=("steps", "sum"), mean=("score", lambda own: objective.terms(own).mean())
    )
    rows = rows.loc[[AGENT_PREFIX + name for name in record.screened]]
    return rows.reset_index(drop=True).assign(
        agent=list(record.screened),
        trained_steps=[record.steps.get(name, 0) for name in record.screened],
        went_on=[name not in record.left_out for name in record.screened],
    )


def costs_of(views: Connection, spent: str, llm_requests: Mapping[str, int]) -> pd.DataFrame:
    """Sum the steps in the view `spent`, and the LLM calls. Each labeller's requests get a row of their own."""
    views.view(spent).create_view("spent")
    costs = views.sql(sql_file("costs"))
    labellers = [(f"labeller {name}", "label", 0, count) for name, count in llm_requests.items() if count]
    return pd.DataFrame([*costs.fetchall(), *labellers], columns=costs.columns)


def _checks(output: Path) -> list[dict[str, Any]]:
    """Read Great Expectations' results. Unchecked stages have none, and neither have the outputs of release 0.1."""
    suites = read_json(path, "checks")["suites"] if (path := output / "checks.json").exists() else {}
    return [{"suite": suite, **check} for suite, checks in suites.items() for check in checks]


def _same_in_every_repeat(choices: list[Choices], trained: list[str]) -> list[str]:
    """List the methods that every repeat chose alike, and that use no member which is trained afresh."""
    first, *others = (one.every_spec() for one in choices)
    return [
        method
        for method, spec in first.items()
        if all(method in own and own[method].key == spec.key for own in others)
        and not (others and consulted(spec.simplest().actors, trained))
    ]


def _names_of_the_best(choices: list[Choices]) -> set[str]:
    """Return the methods that are the best member of their pool or subset in every repeat."""
    names = []
    for specs in (one.every_spec() for one in choices):
        best = {name: specs[parse_name(BEST).in_subset(parse_name(name).subset)] for name in specs}
        names.append({name for name, spec in specs.items() if spec.key == best[name].key})
    return set.intersection(*names)


def _timeline(views: Connection, choices: Choices, tested: set[str]) -> pd.DataFrame:
    """Return the first test episode of `selected`, or else of the best method that switches by situation."""
    order = ["selected", *choices.validate_means, *choices.recipes]
    specs = {method: choices.recipes[method] for method in order if method in choices.recipes and method in tested}
    method = next((method for method, spec in specs.items() if spec.switches and spec.labeller_name), None)
    query = """
        SELECT method, step, agent, name AS situation, reward
        FROM situation_steps LEFT JOIN situations USING (study, labeller, situation)
        WHERE phase = 'test' AND repeat = 0 AND episode = 0 AND method = $method
        ORDER BY step
    """
    return views.execute(query, {"method": method}).df()
