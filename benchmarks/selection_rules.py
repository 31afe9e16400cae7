"""Rules learnt from paired trials against the gate, at equal budgets, on validation episodes alone.

    python benchmarks/selection_rules.py WORKSPACE STUDY BUDGET [PART...]

The workspace is one of the `gate` preset, after `llmens train STUDY`. The parts are `trials` and `gate`.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold

from llmens.config.params import read_params
from llmens.ensemble.compression import Compression
from llmens.ensemble.gate import Gate, GateChooser, Panel
from llmens.ensemble.lookahead import LookaheadChooser
from llmens.ensemble.policy import Policy
from llmens.ensemble.recipe import Actor, Recipe
from llmens.rollout import play
from llmens.situations.shipped_labels import shipped_labels
from llmens.situations.student import fit_student
from llmens.stages.arena import arena_for
from llmens.stages.learning import GateJob
from llmens.stages.planning import plan_study
from llmens.stages.play import Venue
from llmens.workspace import Workspace

EPISODES = 64
INTERVALS = (30, 4)
CLUSTERS, PROGRESS_STEPS = 8, 60


class Moments:
    """What a rule may know: the student's situation, the step, and the members' features."""

    def __init__(self, situation, step, features):
        self.situation, self.step, self.features = map(np.asarray, (situation, step, features))

    def __getitem__(self, rows):
        return Moments(self.situation[rows], self.step[rows], self.features[rows])


class Table:
    """The mean advantage in each cell, shrunk by `strength` trials that found none; the best member wins a tie."""

    def __init__(self, split, strength):
        self.split, self.strength = split, strength

    def fit(self, moments, advantages):
        if self.split == "clusters":
            self.clusters = KMeans(CLUSTERS, n_init=1, random_state=0).fit(moments.features)
        cells, overall = self.cells(moments), np.minimum(advantages.mean(axis=0), 0)
        self.table = {
            cell: (advantages[cells == cell].sum(axis=0) + self.strength * overall)
            / ((cells == cell).sum() + self.strength)
            for cell in set(cells)
        }
        self.unseen = overall
        return self

    def cells(self, moments):
        if self.split == "clusters":
            return 100 * self.clusters.predict(moments.features) + moments.situation
        return 100 * (moments.step // PROGRESS_STEPS) * (self.split == "progress") + moments.situation

    def __call__(self, moments):
        return np.array([self.table.get(cell, self.unseen) for cell in self.cells(moments)]).argmax(axis=1)


class Heads:
    """A ridge regression of each member's advantage on the members' features."""

    def __init__(self, _, strength):
        self.ridge = Ridge(100 * strength)

    def fit(self, moments, advantages):
        self.ridge.fit(moments.features, advantages)
        return self

    def __call__(self, moments):
        return self.ridge.predict(moments.features).argmax(axis=1)


RULES = {
    "named situations": (Table, None),
    "split by clusters": (Table, "clusters"),
    "split by progress": (Table, "progress"),
    "value heads": (Heads, None),
}


def fit_rules(moments, advantages, groups):
    """Each rule at the strength that gains most on trials of held-out episodes."""
    fitted = {}
    for name, (kind, split) in RULES.items():
        gains = {}
        for strength in (1, 3, 10, 30, 100, 300):
            found = np.empty(len(groups))
            for seen, unseen in GroupKFold(5).split(groups, groups=groups):
                chosen = kind(split, strength).fit(moments[seen], advantages[seen])(moments[unseen])
                found[unseen] = advantages[unseen, chosen]
            gains[strength] = found
        best = max(gains, key=lambda strength: gains[strength].mean())
        error = gains[best].std() / len(groups) ** 0.5
        print(f"  {name}: {gains[best].mean():+.3g} ± {error:.2g} a held-out trial, at strength {best}", flush=True)
        fitted[name] = kind(split, best).fit(moments, advantages)
    return fitted


class Bench:
    def __init__(self, root, study):
        workspace = Workspace(root)
        plan = plan_study(root, read_params(workspace.params).study(study), 1).evaluate
        self.venue = Venue(workspace, plan, 0, plan.evaluate.max_steps, workspace.work / "selection_rules" / study)
        self.arena = arena_for(self.venue, "cpu")
        self.student = fit_student(shipped_labels(self.arena.games.info.name))
        alone = {name: Actor(kind="member", name=name) for name in self.arena.pool.agents}
        self.epsilon = plan.evaluate.epsilon
        played = {name: self.validate([actor]) for name, actor in alone.items()}
        ranking = sorted(alone, key=lambda name: -np.mean([episode.score for episode in played[name]]))
        self.best = np.array([episode.score for episode in played[ranking[0]]])
        self.episode_steps = np.mean([episode.step for episode in played[ranking[0]]])
        for name in ranking:
            self.show(name, played[name])
        self.recipe = Recipe(actors=[alone[name] for name in ranking], epsilon=self.epsilon)
        self.panel = Panel(self.arena.pool, self.recipe, None)

    def play(self, actors, chooser, episodes):
        policy = Policy(self.arena.pool, actors, self.epsilon, chooser)
        return sorted(play(policy, self.arena.games, episodes, self.venue.max_steps), key=lambda one: one.index)

    def validate(self, actors, chooser=None):
        return self.play(actors, chooser, (self.venue.episode("validate", index) for index in range(EPISODES)))

    def show(self, name, episodes):
        scores = np.array([episode.score for episode in episodes])
        gains = 100 * (scores - self.best) / self.best.mean()
        print(f"{name}: {scores.mean():.5g}, {gains.mean():+.0f}% ± {gains.std() / EPISODES**0.5:.0f}", flush=True)

    def look(self, episodes):
        situations = [label.situation for label in self.student.label([episode.scene for episode in episodes])]
        return situations, [episode.step for episode in episodes], self.panel.consult(episodes).features

    def trials(self, budget):
        """Half the budget goes on the states of the best member, and half on those of the rules learnt from them."""
        game = self.arena.games.take()
        game.reset(0)
        recipe = self.recipe.model_copy(update={"life_cost": self.best.mean() / max(game.lives, 1)})
        lookahead = LookaheadChooser(self.arena.pool, recipe, self.arena.games)
        rows, rules, bench, started = [], [], self, []

        def spent():
            return lookahead.trial_steps + sum(episode.step for episode in started)

        class Trying:
            def choose(self, episodes):
                # Offsets, so that trials do not all start at the same steps.
                if due := [one for one in episodes if one.step % 30 == 10 * (one.index % 3)]:
                    situations, steps, features = bench.look(due)
                    for row, (episode, values) in enumerate(zip(due, lookahead.trial_values(due), strict=True)):
                        own = [kind[[row]] for kind in features]
                        rows.append((situations[row], steps[row], own, values - values[0], episode.index))
                        if rules:
                            moment = Moments(situations[row : row + 1], [episode.step], compress(own))
                            episode.actor = int(rules[episode.index % len(rules)](moment)[0])

        for limit in (budget / 2, budget):
            count = max(5, round((limit - spent()) / self.episode_steps / (1 + len(recipe.actors) * 1.5)))
            fresh = [self.venue.episode("search", len(started) + index) for index in range(count)]
            started += fresh
            self.play(recipe.actors, Trying(), fresh)
            situations, steps, features, advantages, groups = zip(*rows, strict=True)
            features = [np.concatenate(kind) for kind in zip(*features, strict=True)]
            compress, advantages = Compression(features, np.random.default_rng(0)), np.array(advantages)
            print(f"{len(rows)} trials, {spent():,} steps; the best in hindsight gains {advantages.max(1).mean():.3g}")
            moments_seen = Moments(situations, steps, compress(features))
            fitted = fit_rules(moments_seen, advantages, np.array(groups))
            rules = list(fitted.values())

        def moments(due):
            situations, steps, features = self.look(due)
            return Moments(situations, steps, compress(features))

        for name, rule in fitted.items():
            if not rule(moments_seen).any():
                print(f"{name}: never leaves the best member")
                continue
            for interval in INTERVALS:
                chooser = Every(interval, lambda due, rule=rule: rule(moments(due)))
                self.show(f"{name}, every {interval}", self.validate(recipe.actors, chooser))

    def gate(self, budget):
        recipe = self.recipe.model_copy(update={"rule": "gate", "weights": "gate"})
        GateJob(self.venue, "gate", recipe, budget, self.episode_steps).run("cpu", lambda _: None)
        chooser = GateChooser(self.panel, Gate.load(self.venue.learnt(recipe)))

        def choose(due):
            chooser.choose(due)
            return [episode.actor for episode in due]

        self.show("gate, every 1", self.validate(recipe.actors, chooser))
        for interval in INTERVALS:
            self.show(f"gate, every {interval}", self.validate(recipe.actors, Every(interval, choose)))


class Every:
    def __init__(self, interval, rule):
        self.interval, self.rule = interval, rule

    def choose(self, episodes):
        if due := [episode for episode in episodes if episode.step % self.interval == 0]:
            for episode, actor in zip(due, self.rule(due), strict=True):
                episode.actor, episode.preferences = int(actor), None


if __name__ == "__main__":
    torch.set_num_threads(1)
    bench = Bench(Path(sys.argv[1]).resolve(), sys.argv[2])
    for part in sys.argv[4:] or ("trials", "gate"):
        getattr(bench, part)(int(sys.argv[3]))
