"""The layers from our preprocessor's output to a Stable-Baselines3 policy's features, VecNormalize included."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from llmens.agents.agent import FileMember
from llmens.agents.layers import Divide, Flatten, Gather, Standardise
from llmens.agents.readers.conversion import Conversion
from llmens.agents.readers.foreign_files import unsupported
from llmens.agents.readers.sb3_data import Data, Space, is_image, space_bounds, space_parts, space_type
from llmens.agents.readers.sb3_inputs import Inputs, agent_inputs
from llmens.agents.readers.target_env import OBSERVATION_CURE, TargetEnv
from llmens.agents.readers.vec_normalize import Statistics
from llmens.agents.readers.zoo_config import ZooConfig
from llmens.core.errors import UserError
from llmens.envs.preprocessing import Preprocessor

_OWN_STATISTICS = "Put its own vecnormalize.pkl beside it, or name that file with the setting `statistics`."


@dataclass(frozen=True)
class Extractor:
    """The FlattenExtractor, NatureCNN or CombinedExtractor of one zip."""

    data: Data
    member: FileMember
    config: ZooConfig
    statistics: dict[str, Statistics]

    def add(self, network: Conversion, name: str, env: TargetEnv) -> Preprocessor:
        """Add the extractor whose weights are under `name`, and return the preprocessor that goes with it."""
        space = self.data["observation_space"]
        parts = space_parts(space)
        if not set(self.statistics) <= set(parts):
            raise UserError(
                f"{network.path} takes {_listed(parts)}, but the statistics found with it are for "
                f"{_listed(self.statistics)}. {_OWN_STATISTICS}"
            )
        if space_type(space) == "Dict":
            return self._add_combined(network, name, parts, env)
        return self._add_part(network, name, space, self.statistics.get(""), env)

    def _add_combined(self, network: Conversion, name: str, parts: dict[str, Space], env: TargetEnv) -> Preprocessor:
        """Give each part a branch, which first picks that part's values out of the flattened observations.

        Parts are matched by key, so the environment may have them in another order, and may have more.
        """
        own = env.space.spaces if isinstance(env.space, spaces.Dict) else {}
        if not set(parts) <= set(own):
            raise UserError(
                f"{network.path} takes {_listed(parts)}, but {env.info.name} gives {_listed(own)}. Use the environment "
                f"that it was trained on. If wrappers changed its observations: {OBSERVATION_CURE}."
            )
        ends = np.cumsum([spaces.flatdim(part) for part in own.values()])
        positions = dict(zip(own, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        branches, views, fill = [], [], np.zeros(ends[-1])
        for key, space in parts.items():
            statistics, size = self.statistics.get(key), len(positions[key])
            about = {"name": f'"{key}" of {env.info.name}', "shape": [size]}
            part = replace(env, info=env.info.model_copy(update=about), space=_declared(own[key], space, statistics))
            stack = agent_inputs(network.path, space, self.member, self.config, part).view.stack
            branches.append(branch := network.branch())
            branch.add(
                Gather(shape=[stack * size]), order=(ends[-1] * np.arange(stack)[:, None] + positions[key]).ravel()
            )
            views.append(self._add_part(branch, f"{name}.extractors.{key}", space, statistics, part))
            fill[positions[key]] = views[-1].fill or 0
        if len({(view.stack, view.pad) for view in views}) > 1:
            raise unsupported(network.path, "the parts of its observations are stacked differently")
        network.join(branches)
        return views[0].model_copy(update={"fill": tuple(fill.tolist()) if fill.any() else ()})

    def _add_part(
        self, network: Conversion, name: str, space: Space, statistics: Statistics | None, env: TargetEnv
    ) -> Preprocessor:
        is_part = space is not self.data["observation_space"]
        is_picture = env.info.kind != "vector"
        if statistics and ((is_picture and space["dtype"] != "uint8") or ((is_picture or is_part) and is_image(space))):
            raise unsupported(network.path, "its images were normalised by VecNormalize")
        inputs = agent_inputs(network.path, space, self.member, self.config, env)
        view = _add_standardise(network, statistics, inputs, space["dtype"]) if statistics else inputs.view
        if is_image(space) and self.data["policy_kwargs"].get("normalize_images", True):
            network.add(Divide(by=255.0))
        shape, has_convolutions = view.shape(env.info), network.has(f"{name}.cnn")
        _add_arrangement(
            network, inputs, [inputs.order.size] if statistics else shape, has_convolutions=has_convolutions
        )
        if has_convolutions:
            network.nature_convolutions(f"{name}.cnn")
            network.linear(f"{name}.linear.0", "ReLU")
        return view


def _listed(parts: dict[str, Any]) -> str:
    return f"a Dict of {', '.join(map(str, parts))}" if any(parts) else "no Dict"


def _declared(own: spaces.Space[Any], recorded: Space, statistics: Statistics | None) -> spaces.Space[Any]:
    """Give a part's space as VecNormalize passes it on, which is with other bounds if it normalises an image."""
    is_bytes = isinstance(own, spaces.Box) and own.dtype == np.uint8 and len(own.shape) == 3
    if statistics and is_bytes and np.allclose(space_bounds(recorded)[0], -statistics.clip):
        return spaces.Box(-statistics.clip, statistics.clip, own.shape)
    return own


def _add_standardise(network: Conversion, statistics: Statistics, inputs: Inputs, dtype: str) -> Preprocessor:
    """Add the layer that does VecNormalize's work, and return the preprocessor that goes with it."""
    view, size = inputs.view, inputs.order.size
    if statistics.mean.size == size:
        mean, std = (values[np.argsort(inputs.order.ravel())] for values in (statistics.mean, statistics.std))
    elif statistics.mean.size * view.stack != size:
        raise UserError(
            f"{network.path} takes {size} values, but the statistics found with it are for {statistics.mean.size}. "
            f"{_OWN_STATISTICS}"
        )
    elif np.dtype(dtype).kind != "f" and view.pad == "zeros":
        raise unsupported(network.path, f"VecFrameStack rounded its normalised observations to {dtype}")
    elif view.kind != "vector":
        raise unsupported(network.path, "its images were normalised by VecNormalize")
    else:
        # The Zoo normalises and then stacks, so its stack starts with normalised zeros: the mean observation.
        mean, std = np.tile(statistics.mean, view.stack), np.tile(statistics.std, view.stack)
        view = view.model_copy(update={"fill": tuple(statistics.mean.tolist())})
    if view.kind != "vector":
        network.add(Flatten())
    network.add(Standardise(size=size, clip=statistics.clip), mean=mean, std=std)
    return view


def _add_arrangement(network: Conversion, inputs: Inputs, shape: list[int], *, has_convolutions: bool) -> None:
    """Add a layer, where needed, that rearranges our preprocessor's output of `shape` into the network's input."""
    order = inputs.order if has_convolutions else inputs.order.ravel()
    in_order = np.array_equal(order.ravel(), np.arange(order.size))
    if not in_order or (has_convolutions and shape != list(order.shape)):
        network.add(Gather(shape=list(order.shape)), order=order)
    elif len(shape) > order.ndim:
        network.add(Flatten())
