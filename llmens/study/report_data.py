"""`report`: load the data of the report from a study's published outputs."""

import json
from collections.abc import Iterator
from os.path import normpath
from pathlib import Path
from typing import Any

import pandas as pd

from llmens.agents.agent import FileMember, FunctionMember
from llmens.config.members import Member
from llmens.config.plans import ReportPlan, TrainPlan
from llmens.core.files import read_json
from llmens.core.settings import parse
from llmens.envs.config import EnvInfo
from llmens.logs.views import Connection, sql_file, views_over
from llmens.methods.choices import Choices
from llmens.methods.names import AGENT_PREFIX, parse_name
from llmens.methods.registry import method_of
from llmens.policies.policy import consulted
from llmens.report.study_data import StudyData
from llmens.study.copies import as_given
from llmens.study.label import LabelSummary
from llmens.study.pool_record import PoolRecord, with_playing_members
from llmens.study.provenance import check_compatible
from llmens.study.sampled_play import load_sampled_play
from llmens.study.stages import STAGES, Stage
from llmens.study.workspace import Workspace, choices_path
from llmens.training.settings import TrainedMember

_WHOLE_GAME_FRAMES = 108_000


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
    episodes = views.sql("FROM episodes WHERE phase = 'test' ORDER BY ALL").df()
    made_with = {stage: read_json(folder / "made_from.json", "made_from")["plan"] for stage, folder in folders.items()}
    trained_with = parse(TrainPlan, made_with["train"], str(folders["train"] / "made_from.json"))
    members = with_playing_members(trained_with, workspace).members
    trained = [member.name for member in members if isinstance(member, TrainedMember)]
    episodes["same_policy"] = episodes["method"].isin(_same_in_every_repeat(choices, trained))

    costs = logged_costs(views)
    costs.loc[costs["method"] == "trained_longer", "steps_to_choose"] += sum(one.longer_steps for one in choices)
    costs["steps_to_test"] += [notes["trial_steps"].get(method, 0) for method in costs["method"]]
    labellers = {method: spec.labeller_name for method, spec in choices[0].recipes.items()}
    costs["llm_calls_to_prepare"] += [labelled.llm_requests.get(str(labellers.get(one)), 0) for one in costs["method"]]
    record, given = PoolRecord.load(folders["train"]), as_given(workspace)
    files = {one.name: given(one.file) for one in trained_with.members if isinstance(one, FileMember)}
    files = {name: file for name, file in files.items() if file}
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
        costs=costs,
        timeline=_timeline(views, choices[0]),
        conditions=plan.env.conditions,
        sampled=load_sampled_play(folders, env, labelled),
        audits=labelled.audits,
        notices=[*pool["notices"], *labelled.notices, *notes["notices"], *_identical_episodes_notice(env, episodes)],
        checks=[{"stage": stage, **check} for stage, folder in folders.items() for check in _checks(folder)],
        files=files,
        statistics={name: normpath(Path(files.get(name, "")).parent / path) for name, path in record.borrowed.items()},
        screening=_screening(views, record),
        functions=[member.name for member in members if isinstance(member, FunctionMember)],
        wrappers={member.name: member.references for member in members if isinstance(member, FileMember)},
        settings=_settings(made_with),
        sources={one.name: _source(one, files) for one in members},
        digests={
            given(name.removesuffix(f"@{content}")): content[:16]
            for name, content in made_with["evaluate"]["inputs"].items()
            if given(name)
        },
    )


def _settings(made_with: dict[Stage, dict[str, Any]]) -> dict[str, str]:
    """Return the settings in the stages' stored plans, by their keys in `params.yaml`."""
    evaluate, sample, label = made_with["evaluate"], made_with["sample"], made_with["label"]
    env = dict(evaluate["env"])
    sections = {
        "env": env.pop("id"),
        "env_kwargs": env.pop("kwargs", {}),
        **env,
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


def _screening(views: Connection, record: PoolRecord) -> pd.DataFrame:
    query = """
        SELECT method, count(*) AS episodes, sum(steps)::BIGINT AS steps, avg(score ORDER BY episode) AS mean
        FROM episodes WHERE phase = 'screen' GROUP BY ALL
    """
    rows = views.sql(query).df().set_index("method").loc[[AGENT_PREFIX + name for name in record.screened]]
    return rows.reset_index(drop=True).assign(
        agent=list(record.screened),
        trained_steps=[record.steps.get(name, 0) for name in record.screened],
        went_on=[name not in record.left_out for name in record.screened],
    )


def logged_costs(views: Connection) -> pd.DataFrame:
    """Sum the steps and LLM calls of each method of the whole pool, with the shared work that it relies on."""
    methods = []
    for (logged,) in views.sql("SELECT DISTINCT method FROM episodes").fetchall():
        name, shared = parse_name(logged), method_of(logged).shared_costs
        if not name.subset:
            owner = str(name._replace(variant=""))
            is_control = method_of(logged).role == "control"
            methods.append((logged, owner, name.is_agent, is_control, "sample" in shared, "ranking" in shared))
    columns = ["method", "owner", "is_agent", "is_control", "uses_sample", "uses_ranking"]
    return views.register("methods", pd.DataFrame(methods, columns=columns)).sql(sql_file("costs")).df()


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


def _timeline(views: Connection, choices: Choices) -> pd.DataFrame:
    """Return the first test episode of `selected`, or else of the best method that switches by situation."""
    order = ["selected", *choices.validate_means, *choices.recipes]
    specs = {method: choices.recipes[method] for method in order if method in choices.recipes}
    method = next((method for method, spec in specs.items() if spec.switches and spec.labeller_name), None)
    query = """
        SELECT method, step, agent, name AS situation, reward
        FROM situation_steps LEFT JOIN situations USING (study, labeller, situation)
        WHERE phase = 'test' AND repeat = 0 AND episode = 0 AND method = $method
        ORDER BY step
    """
    return views.execute(query, {"method": method}).df()


def _identical_episodes_notice(env: EnvInfo, episodes: pd.DataFrame) -> list[str]:
    best = episodes[episodes["method"] == "best_single"]
    if env.sticky == 0 and len(best) > 1 and best["steps"].nunique() == best["score"].nunique() == 1:
        return ["Without sticky actions or exploration every episode is the same one. Set `evaluate.epsilon` above 0."]
    return []
