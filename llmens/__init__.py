"""Turn several weak reinforcement-learning agents into one stronger policy."""

from typing import TYPE_CHECKING, Any

from llmens.core.errors import UserError
from llmens.core.version import __version__ as __version__

if TYPE_CHECKING:
    from llmens.api import as_agent, build_ensemble, compare, evaluate, fit, load, load_agent, make_env
    from llmens.export.ensemble import Ensemble

__all__ = [
    "Ensemble",
    "UserError",
    "as_agent",
    "build_ensemble",
    "compare",
    "evaluate",
    "fit",
    "load",
    "load_agent",
    "make_env",
]


def __getattr__(name: str) -> Any:
    """Import the interface on first use, since it loads torch, which the command line must not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'llmens' has no attribute '{name}'")
    from llmens import api

    return getattr(api, name)
