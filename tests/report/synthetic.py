"""Made-up studies, shaped like those of a real run."""

import base64

import numpy as np
import pandas as pd

from llmens.envs.config import EnvInfo
from llmens.envs.state import encode_png
from llmens.experience.parquet import SCHEMAS
from llmens.methods.choices import Choices
from llmens.methods.tables import TableSpec
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec
from llmens.report.study_data import StudyData
from llmens.situations.audit import Agreement, Audit, Example

MARKUP = "<img src=x onerror=alert(1)> $\\frac{a$ & **b** | 雨"
SITUATIONS = ("high above the pad", "descending", "about to touch down", "on the ground")
COMBINERS = ("majority_vote", "rank_vote", "aggregation", "boltzmann_add", "boltzmann_multiply", "sampled_vote")
COSTS = ["method", "phase", "steps", "llm_calls"]
TIMELINE = ["method", "step", "agent", "situation", "reward"]


def episodes_of(scores):
    """`scores` gives each method a list of scores, or one such list a repeat. They start at the first seed."""
    rows = [
        (repeat, method, 1000 * repeat + episode, float(score))
        for method, repeats in scores.items()
        for repeat, played in enumerate(repeats if np.ndim(repeats[0]) else [repeats])
        for episode, score in enumerate(played)
    ]
    return pd.DataFrame(rows, columns=["repeat", "method", "seed", "score"])


def bare_study(scores, study="bare", same_episode=False, **changes):
    """A pool of one agent that was given as a file, with no labeller."""
    episodes = episodes_of(scores)
    alone = FixedSpec(actors=[Actor(kind="member", name="only")])
    choices = Choices(
        recipes={"best_single": alone, "selected": alone}, validate_means={}, selected="best_single", reason="No rival."
    )
    empty = {
        table: SCHEMAS[table].empty_table().to_pandas()
        for table in ("situations", "reward_distribution", "learning_curves")
    }
    parts = {
        "env_id": "CartPole-v1",
        "env": EnvInfo(name="CartPole", kind="vector", shape=[4], actions=2, space={}, renders=True),
        "capped": False,
        "episodes": episodes.assign(same_policy=False, same_episode=same_episode, cut=False, steps=100),
        "trained": [],
        "untrained": ["only"],
        "choices": [choices] * episodes["repeat"].nunique(),
        "costs": pd.DataFrame(columns=COSTS),
        "timeline": pd.DataFrame(columns=TIMELINE),
    }
    return StudyData(study=study, **{**parts, **empty, **changes})


def full_study(study="lander", agents=4, repeats=1, episodes=40, gain=80, situations=SITUATIONS, seed=0, **changes):
    """`search:rules` is selected and is `gain` above the best agent; the live LLM played two episodes."""
    rng = np.random.default_rng(seed)
    names = [f"dqn_seed{index}" for index in range(agents)] if isinstance(agents, int) else agents
    means = {f"agent:{name}": 160 - 110 * index / len(names) for index, name in enumerate(names)}
    means |= {combiner: 110 + 15 * index for index, combiner in enumerate(COMBINERS)}
    means |= {"random": -180, "best_single_tuned": 162, "llm_ens": 140, "llm_ens:rules": 150, "search:cluster": 175}
    means |= {"search:rules": 160 + gain, "random_switch": 120, "shuffled_labels": 130, "lookahead": 290}
    scores = {method: mean + 60 - rng.gamma(2, 30, (repeats, episodes)) for method, mean in means.items()}
    scores |= {"best_single": scores[f"agent:{names[0]}"], "selected": scores["search:rules"]}
    scores["llm_ens"] = scores["llm_ens"][:, :2]
    parts = {
        "env_id": "LunarLander-v3",
        "trained": names,
        "untrained": [],
        "choices": [switching_choices(names, len(situations))] * repeats,
        "situations": pd.DataFrame(
            [
                (study, labeller, index, name, f"The lander is {name}.", source)
                for labeller, source in (("llm", "proposed by a local model"), ("rules", "shipped rules"))
                for index, name in enumerate(situations)
            ],
            columns=SCHEMAS["situations"].names,
        ),
        "reward_distribution": pd.DataFrame(
            [
                (study, repeat, labeller, name, index, rng.normal(0.3 * index, 0.4), 1.0, 300, 10)
                for repeat in range(repeats)
                for labeller in ("llm", "rules")
                for name in names
                for index in range(len(situations))
                if labeller == "rules" or index == 0 or (index == 1 and name == names[0])
            ],
            columns=SCHEMAS["reward_distribution"].names,
        ),
        "learning_curves": pd.DataFrame(
            [
                (study, 0, name, step, -200 + (means[f"agent:{name}"] + 200) * (step / 1e5) ** 0.5 + rng.normal(0, 25))
                for name in names
                for step in range(500, 100_001, 500)
            ],
            columns=SCHEMAS["learning_curves"].names,
        ),
        "costs": pd.DataFrame(
            [(method, phase, 14_000, 24 * (method == "llm_ens")) for method in scores for phase in ("test", "search")],
            columns=COSTS,
        ),
        "timeline": pd.DataFrame(
            [
                ("selected", step, names[index % len(names)], situations[index] if step >= 30 else None, rng.normal(1))
                for step in range(360)
                for index in [step // 30 * 3 // 4 % len(situations)]
            ],
            columns=TIMELINE,
        ),
        "audits": _audits(list(situations), rng),
        "checks": [
            {"stage": "sample", "suite": "steps", "claim": "each action is known", "success": True},
            {"stage": "label", "suite": "labels", "claim": "no step is labelled twice", "success": False},
        ],
        "notices": ['The labeller "student" was skipped: no labels are shipped for this environment.'],
    }
    return bare_study(scores, study, **{**parts, **changes})


def switching_choices(names, situations, **changes):
    actors = [Actor(kind="member", name=name) for name in names]
    table = [index % len(names) for index in range(situations)]
    searched = TableSpec(actors=actors, labeller="rules", table=table, interval=10)
    recipes = {
        "best_single": FixedSpec(actors=actors[:1]),
        "llm_ens": TableSpec(actors=actors, labeller="llm", table=[0] * situations, interval=30),
        "llm_ens:rules": TableSpec(actors=actors, labeller="rules", table=table[::-1], interval=30),
        "search:rules": searched,
        "selected": searched,
    }
    parts = {
        "selected": "search:rules",
        "reason": "It led on the validation episodes.",
        "semantic": "search:rules",
        "controls": ["search:cluster", "random_switch", "shuffled_labels"],
    }
    return Choices(recipes=recipes, validate_means={}, **{**parts, **changes})


def _audits(situations, rng):
    count = len(situations)

    def example(situation):
        frame = rng.integers(256, size=(4, 6, 3), dtype=np.uint8).repeat(25, axis=0).repeat(25, axis=1)
        png = base64.b64encode(encode_png(frame)).decode()
        return Example(situation=situation, png_base64=png, reason=f"It looks like {situations[situation]}.")

    confusion = [[30] + [0] * (count - 1) + [1] for _ in situations]
    constant = Audit(
        labeller="llm",
        source="Situations and labels come from a local model.",
        situations=situations,
        frames=124,
        shares=[0.97] + [0.0] * (count - 1),
        unlabelled=0.03,
        self_agreement=0.41,
        agreement=Agreement(
            reference="the shipped rules", confusion=confusion, kappa=0.0, balanced_accuracy=0.24, low=0.2, high=0.25
        ),
        gallery=[example(0) for _ in range(4)],
        verdict="untrusted",
        summary="97% of its labels are one situation.",
    )
    rules = Audit(
        labeller="rules",
        source="Shipped rules on the state.",
        situations=situations,
        frames=900,
        shares=[1 / count] * count,
        unlabelled=0.0,
        gallery=[example(situation) for situation in range(count) for _ in range(3)],
        verdict="trusted",
        summary="Its labels follow from the state.",
    )
    return [constant, rules]
