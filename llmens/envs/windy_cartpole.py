"""CartPole in a steady side wind, for the `situations` preset. Gymnasium's own has no argument that changes it."""

from typing import Any, SupportsFloat

import gymnasium

_PUSH = 10.0


class WindyCartPole(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A force of `wind` newtons acts on the cart besides each push of 10. Positive is to the right."""

    def __init__(self, wind: float = 0.0, render_mode: str | None = None) -> None:
        super().__init__(gymnasium.make("CartPole-v1", render_mode=render_mode))
        self._cart: Any = self.unwrapped
        self._forces = _PUSH - wind, _PUSH + wind

    def step(self, action: int) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self._cart.force_mag = self._forces[action]
        return self.env.step(action)
