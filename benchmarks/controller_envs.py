"""The environments of `controllers.py`. The crane, the battery and the shop were written for it."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

Observation = NDArray[np.float32]
Step = tuple[Observation, float, bool, bool, dict[str, Any]]


class Crane(gymnasium.Env):
    """A trolley carries a swinging load to a target. Its drive lags, and gusts push the load."""

    observation_space = Box(-np.inf, np.inf, (6,), np.float32)
    action_space = Box(-1, 1, (1,), np.float32)
    STEPS, SECONDS, SUBSTEPS = 100, 0.2, 4
    TROLLEY_KG, MOST_NEWTONS, RAIL_METRES = 400.0, 900.0, 8.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        self.target, self.position = rng.uniform(-5, 5, 2)
        self.rope, self.load_kg = rng.uniform(2, 7), rng.uniform(100, 600)
        self.angle = rng.uniform(-0.12, 0.12)
        self.speed = self.spin = self.force = self.gust = 0.0
        self.steps = 0
        return self._observe(), {}

    def step(self, action: Observation) -> Step:
        command, dt = float(np.clip(action[0], -1, 1)), self.SECONDS / self.SUBSTEPS
        self.gust = 0.9 * self.gust + self.np_random.normal(0, 0.015)
        for _ in range(self.SUBSTEPS):
            self.force += (command * self.MOST_NEWTONS - self.force) * dt / 0.25
            sin, cos = math.sin(self.angle), math.cos(self.angle)
            pull = self.load_kg * sin * (9.81 * cos + self.rope * self.spin**2)
            friction = 60 * self.speed + 40 * math.tanh(20 * self.speed)
            acceleration = (self.force + pull - friction) / (self.TROLLEY_KG + self.load_kg * sin**2)
            self.spin += dt * (((self.gust - acceleration) * cos - 9.81 * sin) / self.rope - 0.01 * self.spin)
            self.speed += dt * acceleration
            self.angle += dt * self.spin
            self.position += dt * self.speed
        self.steps += 1
        miss = abs(self.position + self.rope * math.sin(self.angle) - self.target)
        is_settled = miss < 0.1 and abs(self.speed + self.rope * self.spin) < 0.1
        reward = is_settled - 0.1 * miss - abs(self.angle) - 0.02 * command**2
        has_crashed = abs(self.position) > self.RAIL_METRES
        return self._observe(), float(reward - 150 * has_crashed), has_crashed, self.steps >= self.STEPS, {}

    def _observe(self) -> Observation:
        values = [self.target - self.position, self.speed, self.angle, self.spin, self.rope, self.position]
        return np.array(values, np.float32)


class Battery(gymnasium.Env):
    """A house with solar panels and a battery pays an hourly price for three days."""

    observation_space = Box(-np.inf, np.inf, (5,), np.float32)
    action_space = Box(-1, 1, (1,), np.float32)
    HOURS, CAPACITY_KWH, MOST_KW, EFFICIENCY = 72, 10.0, 4.0, 0.94
    EXPORT_SHARE, WEAR = 0.3, 0.015

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.hours, self.stored, self.price_shift, self.clearness = 0, 2.0, 0.0, 0.0
        self._draw_hour()
        return self._observe(), {}

    def step(self, action: Observation) -> Step:
        most_in, most_out = (self.CAPACITY_KWH - self.stored) / self.EFFICIENCY, self.stored * self.EFFICIENCY
        power = float(np.clip(np.clip(action[0], -1, 1) * self.MOST_KW, -most_out, most_in))
        self.stored += power * self.EFFICIENCY if power > 0 else power / self.EFFICIENCY
        need = self.load - self.solar
        saving = self._bill(need) - self._bill(need + power) - self.WEAR * abs(power)
        self.hours += 1
        self._draw_hour()
        return self._observe(), float(saving), False, self.hours >= self.HOURS, {}

    def _bill(self, bought: float) -> float:
        return bought * self.price * (1 if bought > 0 else self.EXPORT_SHARE)

    def _draw_hour(self) -> None:
        rng, hour = self.np_random, self.hours % 24
        morning, evening = (math.exp(-(((hour - peak) / width) ** 2)) for peak, width in ((7.5, 1.6), (19, 2.4)))
        self.clearness = rng.uniform(0.1, 1) if hour == 0 else self.clearness
        daylight = max(math.sin(math.pi * (hour - 6) / 12), 0)
        self.solar = 4.5 * daylight * self.clearness * rng.uniform(0.7, 1.1)
        self.load = (0.5 + 1.4 * morning + 2.4 * evening) * rng.lognormal(0, 0.25)
        self.price_shift = 0.8 * self.price_shift + rng.normal(0, 0.1)
        usual = 0.13 + 0.08 * (6 <= hour <= 22) + 0.14 * morning + 0.24 * evening
        self.price = usual * math.exp(self.price_shift) * (3 if rng.random() < 0.03 else 1)

    def _observe(self) -> Observation:
        return np.array([self.hours % 24, self.stored, self.price, self.solar, self.load], np.float32)


class Shop(gymnasium.Env):
    """A shop orders cases of a food that keeps for three days. Demand follows the week, promotions and a trend."""

    observation_space = Box(-np.inf, np.inf, (8,), np.float32)
    action_space = Discrete(9)
    DAYS, CASE = 56, 6
    DEMAND = (14, 12, 13, 16, 24, 30, 9)
    PRICE, COST, DELIVERY, MISSED_SALE = 2.5, 1.2, 4.0, 0.5

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.day, self.shelf, self.arriving = 0, [0, 6, 12], 12
        self.popularity, self.recent = self.np_random.normal(0, 0.25), 17.0
        self.promotions = self.np_random.random(self.DAYS + 3) < 0.1
        return self._observe(), {}

    def step(self, action: int) -> Step:
        rng, ordered = self.np_random, int(action) * self.CASE
        self.popularity = 0.97 * self.popularity + rng.normal(0, 0.06)
        mean = self.DEMAND[self.day % 7] * math.exp(self.popularity) * (1.7 if self.promotions[self.day] else 1)
        demand = unmet = int(rng.poisson(mean * rng.lognormal(0, 0.12)))
        for age, units in enumerate(self.shelf):
            self.shelf[age], unmet = max(units - unmet, 0), max(unmet - units, 0)
        profit = self.PRICE * (demand - unmet) - self.MISSED_SALE * unmet
        profit -= self.COST * ordered + self.DELIVERY * (ordered > 0)
        self.shelf, self.arriving = [*self.shelf[1:], self.arriving], ordered
        self.recent += (demand - self.recent) / 7
        self.day += 1
        return self._observe(), profit, False, self.day >= self.DAYS, {}

    def _observe(self) -> Observation:
        values = [*self.shelf, self.arriving, self.day % 7, self.recent, *self.promotions[self.day + 1 : self.day + 3]]
        return np.array(values, np.float32)


def flappy_bird() -> gymnasium.Env:
    return gymnasium.make("flappy_bird_gymnasium:FlappyBird-v0", use_lidar=False, max_episode_steps=500)
