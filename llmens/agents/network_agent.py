"""An agent that plays from a checkpoint."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from llmens.agents.agent import Preferences
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import build_network

_MIN_IMAGE_BATCH = 4


class NetworkAgent:
    """Its choice must not depend on who shares the batch, though kernels round differently by batch size.

    Vector networks therefore run in double precision. Image networks are too costly for that, and are
    padded to the smallest batch from which the CPU kernels agree.
    """

    def __init__(self, checkpoint: Checkpoint, device: str = "cpu") -> None:
        self.checkpoint = checkpoint
        self.traits = checkpoint.traits
        self.takes_images = self.traits.view.kind in ("grey", "image")
        # Moving a vector to an accelerator takes longer than its whole network does on the CPU.
        self._device = torch.device(device if self.takes_images else "cpu")
        with torch.device("meta"):
            self.network = build_network(checkpoint.layers)
        weights = {name: torch.tensor(array) for name, array in checkpoint.weights.items()}
        self.network.load_state_dict(weights, assign=True)
        self.network.requires_grad_(False).to(self._device, torch.float32 if self.takes_images else torch.float64)
        if self.takes_images:
            self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def preferences(self, observations: Sequence[Any]) -> Preferences:
        if not self.takes_images:
            return np.asarray(self.network(torch.from_numpy(np.array(observations, np.float64))).numpy())
        padded = [*observations, *[observations[0]] * (_MIN_IMAGE_BATCH - len(observations))]
        images = torch.from_numpy(np.stack(padded)).to(self._device)
        outputs = self.network(images.contiguous(memory_format=torch.channels_last).float())
        return np.asarray(outputs[: len(observations)].cpu().numpy(), np.float64)
