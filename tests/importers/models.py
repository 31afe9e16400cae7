"""Small models of Stable-Baselines3, its own evaluation loop, and environments to try them on."""

import copy
import warnings

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

CARTPOLE, PENDULUM = "CartPole-v1", "Pendulum-v1"
PARTS = spaces.Dict({"place": spaces.Box(-3, 3, (3,)), "speed": spaces.Box(-3, 3, (3,)), "gear": spaces.Discrete(4)})


class Noise(gymnasium.Env):
    """Gives seeded samples of its space for 12 steps, and perhaps a new mask at each."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._observe(), {}

    def step(self, action):
        self._steps += 1
        return self._observe(), float(np.sum(action)), self._steps == 12, False, {}

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


class Masked(Noise):
    def action_masks(self):
        return np.arange(5) % 3 == self._steps % 3


class MaskedParts(Noise):
    def action_masks(self):
        return np.arange(5) != self._steps % 5


def _register(name, observations, actions, kind=Noise):
    gymnasium.register(name, lambda: kind(copy.deepcopy(observations), actions))
    return name


VECTOR = spaces.Box(-3, 3, (4,))
NOISE = _register("LiveNoise-v0", VECTOR, spaces.Discrete(3))
CELLS = _register("LiveCells-v0", spaces.Discrete(9), spaces.Discrete(3))
MASKED = _register("LiveMasked-v0", VECTOR, spaces.Discrete(5), Masked)
DICT = _register("LiveDict-v0", PARTS, spaces.Discrete(3))
MULTI = _register("LiveMulti-v0", VECTOR, spaces.MultiDiscrete([2, 3]))
GOAL = _register("LiveGoal-v0", spaces.Dict(observation=VECTOR, desired_goal=VECTOR), spaces.Box(-2, 5, (2,)))
SHIFTED = _register("LiveShifted-v0", VECTOR, spaces.Discrete(3, start=-1))
MASKED_MULTI = _register("LiveMaskedMulti-v0", VECTOR, spaces.MultiDiscrete([2, 3]), MaskedParts)
IMAGE = _register("LiveImage-v0", spaces.Box(0, 255, (36, 40, 3), np.uint8), spaces.Discrete(3))


class Custom(BaseFeaturesExtractor):
    """A network that no reader knows, and whose output depends on the training mode."""

    def __init__(self, space):
        super().__init__(space, 8)
        inputs = spaces.flatdim(space)
        self.layers = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(inputs, 8), torch.nn.Dropout(0.5))

    def forward(self, observations):
        return self.layers(observations).sin()


CUSTOM = {"features_extractor_class": Custom}
LSTM = {"policy": "MlpLstmPolicy", "lstm_hidden_size": 8}
SITUATIONS = ["falling left", "falling right", "recovering from the left", "recovering from the right"]


def vec_env(name, *wrappers):
    """Wrap from the inside out. Statistics are gathered from a few random steps, and then frozen."""
    env = DummyVecEnv([lambda: gymnasium.make(name)])
    env.action_space.seed(0)
    for wrapper in wrappers:
        env = VecFrameStack(env, 3) if wrapper == "stack" else VecNormalize(env, norm_obs_keys=_keys(name))
        if wrapper == "normalise":
            env.seed(0)
            env.reset()
            for _ in range(20):
                env.step([env.action_space.sample()])
            env.training = False
    return env


def _keys(name):
    return ["place"] if name == DICT else None


def model_of(algorithm, env, policy="MlpPolicy", seed=0, device="cpu", **policy_kwargs):
    """Give an untrained model weights that are large enough for its actions to vary."""
    buffer = {"buffer_size": 10} if algorithm.__name__ in ("DQN", "QRDQN", "SAC", "TD3") else {"n_steps": 64}
    model = algorithm(policy, env, seed=seed, device=device, policy_kwargs={"net_arch": [8]} | policy_kwargs, **buffer)
    for name, weights in model.policy.named_parameters():
        if "weight" in name:
            torch.nn.init.normal_(weights, std=(4 / weights[0].numel()) ** 0.5)
            weights.data -= weights.data.mean(dim=1, keepdim=True)
    return model


def own_actions(model, seed=3, steps=30):
    """Play one episode by the loop of Stable-Baselines3's documentation."""
    env, actions, state, starts = model.get_env(), [], None, np.ones(1, bool)
    env.seed(seed)
    observation = env.reset()
    while len(actions) < steps and not (actions and starts[0]):
        masks = {"action_masks": np.array(env.env_method("action_masks"))} if env.has_attr("action_masks") else {}
        action, state = model.predict(observation, state, starts, deterministic=True, **masks)
        observation, _, starts, _ = env.step(action)
        actions.append(action[0])
    assert len(np.unique(actions, axis=0)) > 1, "a model that repeats one action shows nothing"
    return np.array(actions)


def our_actions(ensemble, name, seed=3, steps=30):
    env, actions, done = gymnasium.make(name), [], False
    observation, _ = env.reset(seed=seed)
    ensemble.reset(seed)
    while len(actions) < steps and not done:
        masks = {"action_masks": env.unwrapped.action_masks()} if name in (MASKED, MASKED_MULTI) else {}
        actions.append(ensemble.predict(observation, deterministic=True, **masks)[0])
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        done = terminated or truncated
    return np.array(actions)


class _Graph(torch.nn.Module):
    def __init__(self, function, policy):
        super().__init__()
        self.function, self.policy = function, policy

    def forward(self, *inputs):
        return self.function(*inputs)


def export(folder, function, inputs, outputs=None, policy=None):
    """Write a function of tensors as an ONNX file. `inputs` holds an example of each, by its name."""
    with warnings.catch_warnings(action="ignore"):
        arguments = {"input_names": list(inputs), "output_names": outputs, "opset_version": 17, "dynamo": False}
        torch.onnx.export(_Graph(function, policy), tuple(inputs.values()), folder / "agent.onnx", **arguments)
    return folder / "agent.onnx"


def as_in_the_guide(model, folder, *, deterministic=True):
    """Export a model as Stable-Baselines3's documentation does."""
    blank = {"input": torch.zeros(1, *model.observation_space.shape)}
    return export(folder, lambda seen: model.policy(seen, deterministic=deterministic), blank, policy=model.policy)
