"""The networks that our learners train, as lists of layers."""

import math

from llmens.agents.layers import Activation, Conv, Divide, Flatten, Layer, LayerNorm, Linear
from llmens.config.learners import NeuralSettings
from llmens.envs.spec import EnvInfo
from llmens.envs.views import training_view

# Channels, kernel and stride: `nature` from Mnih et al. (2015), `small` from their 2013 paper.
_CONVOLUTIONS = {
    "mlp": [],
    "small": [(16, 8, 4), (32, 4, 2)],
    "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
}


def architecture(settings: NeuralSettings, env: EnvInfo, *, layer_norm: bool) -> list[Layer]:
    """The network's convolutions and one hidden layer, or for `mlp` two hidden layers."""

    def activation(channels: int, *, image: bool) -> list[Layer]:
        return [LayerNorm(channels=channels, image=image), Activation()] if layer_norm else [Activation()]

    width, *sides = training_view(env).shape(env)
    layers: list[Layer] = []
    if sides:
        layers.append(Divide(by=255.0))
        for channels, kernel, stride in _CONVOLUTIONS[settings.network]:
            layers.append(Conv(inputs=width, outputs=channels, kernel=kernel, stride=stride))
            layers += activation(channels, image=True)
            width, sides = channels, [(side - kernel) // stride + 1 for side in sides]
        layers.append(Flatten())
        width *= math.prod(sides)
    for _ in range(2 if settings.network == "mlp" else 1):
        layers += [Linear(inputs=width, outputs=settings.hidden), *activation(settings.hidden, image=False)]
        width = settings.hidden
    return [*layers, Linear(inputs=width, outputs=env.actions)]
