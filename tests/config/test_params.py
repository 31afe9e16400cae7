import re

import pytest

from llmens.core.errors import UserError
from llmens.core.typed_files import parse_yaml, read_yaml
from llmens.methods.registry import suited_methods, wanted_names
from llmens.methods.settings import Evaluation
from llmens.workspace.episode_counts import EpisodeCounts
from llmens.workspace.params import overridden, resolve
from llmens.workspace.planning import plan_study
from llmens_flows.cli import invoke
from llmens_flows.scaffold import preset

TEXT = """\
studies:
  pole: {env: CartPole-v1, pool: weak, evaluate: {episodes: 7}}
pools:
  weak:
    - {learner: dqn, steps: 1e3, learning_rate: 5e-5}
evaluate: {episodes: 9, epsilon: 0.1}
"""


def planned(root, *overrides):
    return plan_study(root, resolve(overridden(parse_yaml(TEXT, "params.yaml"), overrides)).study("pole"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("evaluate.episdes=5", 'evaluate.episdes: unknown key. Did you mean "episodes"?'),
        ("total_steps=5", 'total_steps: unknown key. Did you mean "budget"?'),
        ("workers=2", 'workers: unknown key. Did you mean "runtime.workers"?'),
        ("studys.x=1", 'studys: unknown key. Did you mean "studies"?'),
        ("studies.pole.sample.episodes=many", "studies.pole.sample.episodes: should be a valid integer"),
        ("evaluate.epsilon=1.5", "evaluate.epsilon: should be less than or equal to 1"),
        ("evaluate.epsilon=.nan", "evaluate.epsilon: should be a finite number"),
        ("interval=0", "interval: should be greater than or equal to 1"),
        ("interval=true", "interval: should be a valid integer"),
        ("labellers=[rule]", 'Did you mean "rules"?'),
        ("evaluate.methods=[majority]", 'Did you mean "majority_vote"?'),
        ("evaluate.methods=[agent:dqn_s1]", 'Did you mean "dqn_s0"?'),
        ("studies.pole.pool=week", 'studies.pole.pool: no pool "week". Did you mean "weak"?'),
        (
            "studies.pole.env=ALE/MsPacMan-v5",
            'studies.pole.env: no environment "ALE/MsPacMan-v5". Did you mean "ALE/MsP',
        ),
        ("studies.pole.env=Pendulum-v1", "our learners take Discrete actions"),
        ("studies.pole.env_kwargs.gravity=1", "cannot make"),
        ("studies.pole={env: FrozenLake-v1, pool: weak, env_kwargs: {map_name: 5x5}}", "cannot make"),
        ("pools.weak.0.learner=dqm", 'Did you mean "dqn"?'),
        ("pools.weak.0.lerning_rate=1", 'pools.weak.0.lerning_rate: unknown key. Did you mean "learning_rate"?'),
        ("pools.weak.0.seeds=[1, 1]", '2 members are called "dqn_s1"'),
        (f"pools.weak.0.grid={{steps: {list(range(1, 41))}, hidden: {list(range(1, 41))}}}", "limit of 1,000"),
        ("runtime.device=gpu", 'no device "gpu"'),
        ("runtime.engine=ray", "runtime.address: the engine `ray` needs its head"),
        ("studies.pole.situations=nowhere.yaml", "no such file"),
    ],
)
def test_a_mistake_is_refused_with_its_key_and_cure(tmp_path, override, message):
    with pytest.raises(UserError, match=re.escape(message)):
        planned(tmp_path, override)


def test_a_study_overrides_only_the_keys_that_it_names(tmp_path):
    plan = planned(tmp_path)
    assert (plan.evaluate.evaluate.episodes, plan.evaluate.evaluate.epsilon) == (7, 0.1)
    assert (plan.train.members[0].settings.steps, plan.train.members[0].settings.learning_rate) == (1000, 0.00005)


def test_a_grid_is_one_entry(tmp_path):
    members = planned(tmp_path, "pools.weak.0.grid={hidden: [8, 16]}", "pools.weak.0.seeds=[0, 1]").train.members
    assert [one.name for one in members] == [f"dqn_hidden={size}_s{seed}" for size in (8, 16) for seed in (0, 1)]


@pytest.mark.parametrize(
    ("override", "stages"),
    [
        ("studies.pole.evaluate.episodes=8", ["evaluate"]),
        ("search.budget_steps=5", ["evaluate"]),
        ("aggregate.spread_rewards=true", ["aggregate"]),
        ("sample.episodes=3", ["sample", "label"]),
        ("llm.temperature=0", ["situations", "label", "evaluate"]),
        ("llm.max_calls=3", []),
        ("runtime.workers=7", []),
    ],
)
def test_a_setting_reaches_only_the_stages_that_use_it(tmp_path, override, stages):
    before, after = (planned(tmp_path, "llm.backend=openai", *more).model_dump() for more in ([], [override]))
    assert [stage for stage in before if before[stage] != after[stage]] == stages


def test_an_edit_anywhere_in_a_users_package_makes_training_stale(tmp_path, monkeypatch):
    (tmp_path / "own_package").mkdir()
    (tmp_path / "own_package/__init__.py").write_text("def act(observation): return 0")
    (tmp_path / "own_package/other.py").write_text("def act(observation): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    settings = [
        "studies.pole.env=own_package:CartPole-v1",
        "pools.weak=[function: own_package:act, function: own_package.other:act]",
    ]
    before = planned(tmp_path, *settings).train
    (tmp_path / "own_package/other.py").write_text("def act(observation): return 0")
    assert planned(tmp_path, *settings).train.env_source != before.env_source
    assert [member.name for member in before.members] == ["own_package.act", "own_package.other.act"]


def test_set_spares_an_alias_and_says_when_it_is_shadowed(caplog):
    content = parse_yaml("studies: {a: {evaluate: &e {episodes: 1}}, b: {evaluate: *e}}", "")
    studies = overridden(content, ["studies.a.evaluate.episodes=2", "evaluate.epsilon=0.1"])["studies"]
    assert ([study["evaluate"]["episodes"] for study in studies.values()], caplog.text) == ([2, 1], "")
    overridden(content, ["evaluate.episodes=3"])
    assert "b has its own evaluate.episodes" in caplog.text


def test_init_sets_one_studys_key_although_the_preset_shares_it(tmp_path):
    key = "studies.cartpole_like.evaluate.episodes"
    invoke(["init", str(tmp_path / "new"), "--preset", "article", "--set", f"{key}=7"])
    studies = resolve(read_yaml(tmp_path / "new/params.yaml")).studies
    assert [studies[name].settings.evaluate.episodes for name in ("cartpole_like", "cartpole_unlike")] == [7, 100]


def test_a_mistake_names_the_flag_that_it_was_made_in():
    with pytest.raises(UserError, match=r"^--env-kwarg is_slippery: write it as key=value"):
        overridden({}, ["is_slippery"], "--env-kwarg")


def test_an_edited_description_file_changes_the_plans_inputs(tmp_path):
    inputs = []
    for text in ("Balance the pole.", "Drop the pole."):
        (tmp_path / "task.txt").write_text(text)
        inputs.append(planned(tmp_path, "studies.pole.description_file=task.txt").situations.inputs["task.txt"])
    assert inputs[0] != inputs[1]


def test_without_a_description_cluster_takes_over(tmp_path):
    label = planned(tmp_path, "studies.pole.env=Blackjack-v1", "labellers=[llm, rules]").label
    assert (label.labellers, label.llm) == (["cluster"], None)
    assert "has no description" in label.notices[0]


@pytest.mark.parametrize(
    "saved",
    [TEXT.replace("\n", "\r\n"), TEXT.replace("\n", "\r"), "\ufeff" + TEXT, "---\n" + TEXT.replace("\n", "  \n\n")],
    ids=["CRLF", "CR", "byte order mark", "spaces and empty lines"],
)
def test_editors_habits_change_nothing(tmp_path, saved):
    (tmp_path / "params.yaml").write_bytes(saved.encode())
    assert read_yaml(tmp_path / "params.yaml") == parse_yaml(TEXT, "")


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (TEXT.encode("utf-16"), "Save it as UTF-8"),
        (TEXT.replace("  pole", "\tpole").encode(), "line 2.*not tabs"),
        (TEXT.replace("env: ", "env:\u00a0").encode(), "line 2.*no-break space"),
        (TEXT.replace("  pole", "\u00a0\u00a0pole").encode(), "line 2.*no-break space"),
        (TEXT.encode() + b"evaluate: {}", "duplicate key"),
        (b"a: " + b"[" * 5000, "nested deeper"),
        (b"#" * 1_000_001, "larger than the limit"),
        (b"a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)).encode(), "50,000"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, saved, message):
    (tmp_path / "params.yaml").write_bytes(saved)
    with pytest.raises(UserError, match=message):
        read_yaml(tmp_path / "params.yaml")


@pytest.mark.parametrize(
    ("name", "studies"),
    {
        "tiny": 1,
        "demo": 1,
        "paper": 13,
        "strong": 10,
        "fused": 3,
        "gate": 6,
        "atari13": 13,
        "sweep": 9,
        "article": 9,
    }.items(),
)
def test_every_preset_can_be_planned(tmp_path, name, studies):
    params = resolve(parse_yaml(preset(name), name))
    assert len([plan_study(tmp_path, study) for study in params.studies.values()]) == studies


@pytest.mark.parametrize(
    ("name", "rows"),
    {
        "tiny": ["agent:dqn_s0", "rank_vote", "search:rules", "fused", "distilled", "random_switch", "lookahead"],
        "demo": ["agent:dqn_s0", "rank_vote", "llm_ens:student", "fused", "shuffled_labels"],
        "article": ["sampled_vote", "average_probability", "boltzmann_average", "fused_single", "lookahead"],
        "paper": ["agent:dqn_s0", "majority_vote", "rank_vote", "aggregation", "boltzmann_multiply", "llm_ens"],
        "atari13": ["boltzmann_add", "llm_ens:student", "gate", "fused_single", "trained_longer", "lookahead"],
        "gate": ["gate", "fused_single", "trained_longer", "lookahead"],
    }.items(),
)
def test_a_preset_fits_and_tests_the_rows_of_its_table(tmp_path, name, rows):
    study = next(iter(resolve(parse_yaml(preset(name), name)).studies.values()))
    settings = Evaluation.of(plan_study(tmp_path, study).evaluate)
    fitted = [one for method in suited_methods(settings) for one in wanted_names(settings, method, "fused")]
    assert study.settings.budget is None and set(rows) <= set(EpisodeCounts(settings).test_episodes(fitted))


def test_the_situations_preset_can_be_planned_but_for_the_public_agents(tmp_path):
    *own, public = resolve(parse_yaml(preset("situations"), "situations")).studies.values()
    plans = [plan_study(tmp_path, study) for study in own]
    assert [len(plan.train.env.conditions) for plan in plans] == [3, 2, 2, 0, 0]
    assert len(plans[2].train.env_source) == 1  # the environment's own file, and not the whole library
    (tmp_path / "data/inputs").mkdir(parents=True)
    with pytest.raises(UserError, match=r"continuous_unlike.pool: .*rl-trained-agents, which is missing"):
        plan_study(tmp_path, public)


def test_ensemble_reads_each_condition_and_refuses_one_with_other_actions(tmp_path):
    conditions = ["--condition", "gravity=-3.0,enable_wind=true", "--condition", "continuous=true"]
    with pytest.raises(UserError, match=r'"gravity=-3.0, enable_wind=True" and "continuous=True" differ in the action'):
        invoke(["ensemble", "--env", "LunarLander-v3", "--out", str(tmp_path / "new"), *conditions, "math:floor"])
