"""The caps on calls and money, which hold across threads, processes and runs."""

import logging
from pathlib import Path

from filelock import FileLock

from llmens.config.llm import LlmSettings
from llmens.config.strict import Settings
from llmens.errors import UserError
from llmens.files import read_json, write_json
from llmens.llm.cache import stored_replies
from llmens.llm.prices import cost_usd, price_of

logger = logging.getLogger(__name__)

DEFAULT_MAX_COST_USD = 5.0
DEFAULT_MAX_CALLS = 2_000


class Spent(Settings):
    calls: int
    cost_usd: float


def caps(settings: LlmSettings) -> tuple[int | None, float | None]:
    """The caps in force, on calls and on dollars. A model that may cost money always has one."""
    if settings.max_cost_usd is not None and cost_usd(settings, 0, 0) is None:
        raise UserError(
            f'llm.max_cost_usd: the price of "{settings.model_name}" is unknown. Give it as '
            "`llm.price: {input: ..., output: ...}` in dollars for a million tokens, or use llm.max_calls instead."
        )
    if settings.max_calls is not None or settings.max_cost_usd is not None:
        return settings.max_calls, settings.max_cost_usd
    if price_of(settings):
        return None, DEFAULT_MAX_COST_USD
    return (DEFAULT_MAX_CALLS if settings.hosted else None), None


class Budget:
    """A call is charged its highest likely cost before it starts, so that one in flight or killed still counts."""

    def __init__(self, settings: LlmSettings, cache: Path) -> None:
        self._settings = settings
        self._cache = cache
        self._ledger = cache / f"spent-{settings.backend}.json"

    def reserve(self, cost: float) -> None:
        max_calls, max_cost = caps(self._settings)
        with self._lock():
            spent = self.spent()
            if max_calls is not None and spent.calls >= max_calls:
                raise self._stop(spent, "max_calls", f"{max_calls:,} calls")
            if max_cost is not None and cost > 0 and spent.cost_usd + cost > max_cost:
                raise self._stop(spent, "max_cost_usd", f"${max_cost:g}")
            self._write(spent, 1, cost)

    def correct(self, calls: int, cost: float) -> None:
        """Add the difference between what a call came to and what was reserved for it."""
        if calls or cost:
            with self._lock():
                self._write(self.spent(), calls, cost)

    def spent(self) -> Spent:
        try:
            return Spent.model_validate(read_json(self._ledger, "spent"))
        except FileNotFoundError:
            pass
        except (UserError, ValueError):
            logger.warning("%s is damaged. Counting the stored replies instead.", self._ledger)
        backend = self._settings.backend
        costs = [reply.cost_usd or 0.0 for reply in stored_replies(self._cache) if reply.backend == backend]
        return Spent(calls=len(costs), cost_usd=sum(costs))

    def _write(self, spent: Spent, calls: int, cost: float) -> None:
        write_json(self._ledger, "spent", {"calls": spent.calls + calls, "cost_usd": spent.cost_usd + cost})

    def _lock(self) -> FileLock:
        return FileLock(self._cache / "locks" / "budget.lock")

    def _stop(self, spent: Spent, key: str, cap: str) -> UserError:
        default = " by default" if getattr(self._settings, key) is None else ""
        money = f" for ${spent.cost_usd:.4f}" if spent.cost_usd > 1e-9 else ""
        return UserError(
            f"llm.{key} ({cap}{default}) allows no further call: this workspace has made {spent.calls:,}{money}. "
            f"Their answers are kept. Raise llm.{key} and run the same command again; "
            "`llmens estimate` says what a whole run needs."
        )
