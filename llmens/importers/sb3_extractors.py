"""The layers from our preprocessor's output to a Stable-Baselines3 policy's features, VecNormalize included."""

import math

import numpy as np

from llmens.agents.layers import Divide, Flatten, Gather, Standardise
from llmens.agents.vec_normalize import Statistics
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import Preprocessor
from llmens.importers.conversion import Conversion
from llmens.importers.foreign_files import unsupported
from llmens.importers.layouts import Order, place_statistics
from llmens.importers.sb3_data import Data, is_image, space_parts
from llmens.importers.sb3_inputs import Input


def add_extractor(
    network: Conversion, name: str, data: Data, inputs: dict[str, Input], saved: dict[str, Statistics], env: EnvInfo
) -> Preprocessor:
    """Add the FlattenExtractor, NatureCNN or CombinedExtractor under `name`, and return its preprocessor."""
    preprocessor, *others = {one.preprocessor for one in inputs.values()}
    if others:
        raise unsupported(network.path, "the parts of its observations are stacked differently")
    given, orders = preprocessor.shape(env), {key: (one.part, one.order) for key, one in inputs.items()}
    preprocessor, placed = place_statistics(network.path, saved, orders, preprocessor, math.prod(given))
    branches = []
    for key, space in space_parts(data["observation_space"]).items():
        branches.append(branch := Conversion(network.path, network.remaining) if key else network)
        prefix, order, shape = f"{name}.extractors.{key}" if key else name, inputs[key].order, given
        order = order if (has_convolutions := network.has(f"{prefix}.cnn")) else order.ravel()
        if statistics := saved.get(key):
            is_picture = preprocessor.kind != "vector"
            if (is_picture and space["dtype"] != "uint8") or ((is_picture or key) and is_image(space)):
                raise unsupported(network.path, "its images were normalised by VecNormalize")
            if (
                statistics.mean.size < order.size
                and np.dtype(space["dtype"]).kind != "f"
                and preprocessor.pad == "zeros"
            ):
                raise unsupported(
                    network.path, f"VecFrameStack rounded its normalised observations to {space['dtype']}"
                )
            _arrange(branch, shape, places := order.ravel())
            layer = Standardise(size=order.size, clip=statistics.clip)
            branch.add(layer, mean=placed["mean"][places], std=placed["std"][places])
            shape, order = [order.size], np.arange(order.size).reshape(order.shape)
        _arrange(branch, shape, order)
        if is_image(space) and data["policy_kwargs"].get("normalize_images", True):
            branch.add(Divide(by=255.0))
        if has_convolutions:
            branch.nature_convolutions(f"{prefix}.cnn")
            branch.linear(f"{prefix}.linear.0", "ReLU")
    if "" not in inputs:
        network.join(branches)
    return preprocessor


def _arrange(network: Conversion, shape: list[int], order: Order) -> None:
    """Add a layer, where needed, that brings values of this `shape` into this `order`."""
    in_order = np.array_equal(order.ravel(), np.arange(math.prod(shape)))
    if not (in_order and shape == list(order.shape)):
        if in_order and order.ndim == 1:
            network.add(Flatten())
        else:
            network.add(Gather(shape=list(order.shape)), order=order)
