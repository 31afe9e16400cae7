"""The caps on calls and money, which hold across threads, processes and runs.

A workspace has one ledger for each back end, shared by all its studies and experiments. A clone goes on from the copies
in the stages' outputs, so one that has pulled none starts at zero.
"""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from time import sleep

from filelock import FileLock, Timeout

from llmens.core.errors import UserError
from llmens.core.files import read_json, write_json
from llmens.core.settings import Settings
from llmens.llm.cache import load, model_of, stored_keys
from llmens.llm.messages import Call, Reply
from llmens.llm.models import cost_usd, price_of
from llmens.llm.settings import LlmSettings

logger = logging.getLogger(__name__)

DEFAULT_MAX_COST_USD = 5.0
DEFAULT_MAX_CALLS = 2_000

_MARGIN = 2.0
"""A call is expected to cost at most this many times as much as the most expensive call of its model so far."""
_POLL_SECONDS = 0.02


class Spent(Settings):
    calls: int
    cost_usd: float
    dearest: dict[str, float] = {}
    """The highest cost of one call, for each model's key."""


@dataclass
class Charge:
    """The outcome of a call. If neither field is set, the call stays charged with what was reserved for it."""

    billed: bool = True
    """False for a call that the server turned down, which counts towards neither cap."""
    cost_usd: float | None = None


def caps(settings: LlmSettings) -> tuple[int | None, float]:
    """Return the caps on calls and on dollars. Where the price is unknown, calls are capped by default too."""
    if settings.max_cost_usd is None:
        unknown = settings.max_calls is None and cost_usd(settings, 0, 0) is None
        return DEFAULT_MAX_CALLS if unknown else settings.max_calls, DEFAULT_MAX_COST_USD
    if settings.backend == "openai" and price_of(settings) is None:
        raise UserError(
            f'llm.max_cost_usd: the price of "{settings.model_name}" is unknown. Give it as '
            "`llm.price: {input: ..., output: ...}` in dollars for a million tokens, with 0 for a free server, "
            "or use llm.max_calls instead."
        )
    return settings.max_calls, settings.max_cost_usd


class Budget:
    """A call is charged its highest likely cost before it starts, so that one in flight or killed still counts."""

    def __init__(self, settings: LlmSettings, cache: Path, logged_calls: Callable[[], Iterable[Call]] = list) -> None:
        """`logged_calls` reads the workspace's log of calls, from which a lost ledger is counted again."""
        self._logged_calls = logged_calls
        self._settings = settings
        self._cache = cache
        self._ledger = cache / f"spent-{settings.backend}.json"
        self._in_flight = cache / "locks" / "in-flight"
        """Each call holds a lock in this folder, which the system releases if its process is killed."""
        self._lock = FileLock(cache / "locks" / "budget.lock")

    @contextmanager
    def charge(self, key: str, within_limit: float, beyond_limit: float) -> Iterator[Charge]:
        """Wait until the caps allow the call, and settle its cost when the block ends.

        `within_limit` is the call's highest cost if the server obeys the token limit, and `beyond_limit` if it does
        not. Calls run side by side only while the cap has room for all of them to overrun the token limit, so at most
        one call can exceed the cap.
        """
        call_lock = FileLock(self._in_flight / f"{uuid.uuid4().hex}.lock")
        while (reserved := self._reserve(call_lock, model_of(key), within_limit, beyond_limit)) is None:
            sleep(_POLL_SECONDS)
        charge = Charge()
        try:
            yield charge
        finally:
            with self._lock:
                call_lock.release()
                Path(call_lock.lock_file).unlink(missing_ok=True)
                if not charge.billed:
                    self._add(-1, -reserved)
                elif charge.cost_usd is not None and (charge.cost_usd or reserved):
                    self._add(0, charge.cost_usd - reserved, {model_of(key): charge.cost_usd})

    def spent(self) -> Spent:
        return _read(self._ledger) or self._count_again()

    def export(self, output: Path) -> None:
        """Put a copy of the ledger in a stage's output, which DVC takes to every clone."""
        write_json(output / self._ledger.name, "spent", self.spent().model_dump())

    def restore(self, outputs: Iterable[Path]) -> None:
        """Raise the ledger to the highest of the copies in those outputs."""
        with self._lock:
            ledgers = [self.spent(), *filter(None, (_read(output / self._ledger.name) for output in outputs))]
            calls, cost = max(one.calls for one in ledgers), max(one.cost_usd for one in ledgers)
            spent = Spent(calls=calls, cost_usd=cost, dearest=_highest(*(one.dearest for one in ledgers)))
            if spent != _read(self._ledger):
                write_json(self._ledger, "spent", spent.model_dump())

    def _reserve(self, call_lock: FileLock, model: str, within_limit: float, beyond_limit: float) -> float | None:
        """Return the cost that was reserved, or None if the call must wait for others to end."""
        max_calls, max_cost = caps(self._settings)
        with self._lock:
            spent = self.spent()
            if max_calls is not None and spent.calls >= max_calls:
                raise self._stop(spent, "max_calls", f"{max_calls:,} calls")
            free = self._settings.price is not None and not within_limit
            cost = 0.0 if free else max(within_limit, _MARGIN * spent.dearest.get(model, 0.0))
            if cost and self._is_crowded((max_cost - spent.cost_usd) / max(cost, beyond_limit)):
                return None
            if cost and spent.cost_usd + cost > max_cost:
                raise self._stop(spent, "max_cost_usd", f"${max_cost:g}", cost)
            self._add(1, cost)
            call_lock.acquire()
            return cost

    def _is_crowded(self, room: float) -> bool:
        """Whether other calls are in flight, and one more would make more than `room` of them."""
        others = list(self._in_flight.glob("*.lock"))
        if len(others) + 1 <= room:
            return False
        for path in others:
            with suppress(Timeout):
                with FileLock(path, blocking=False):
                    pass
                path.unlink(missing_ok=True)  # its process was killed
        return any(path.exists() for path in others)

    def _add(self, calls: int, cost: float, dearest: dict[str, float] | None = None) -> None:
        spent = self.spent()
        total = {"calls": spent.calls + calls, "cost_usd": spent.cost_usd + cost}
        write_json(self._ledger, "spent", {**total, "dearest": _highest(spent.dearest, dearest or {})})

    def _count_again(self) -> Spent:
        """Count the logged calls, and the stored replies that no log holds."""
        backend = self._settings.backend
        costs: list[tuple[str, float | None]] = []
        for call in (call for call in self._logged_calls() if not call["cached"]):
            # Only a server bills a call that leaves no reply: one that was dropped, timed out or was discarded.
            called = Reply.model_validate_json(call["reply"]).backend if call["reply"] else "openai"
            if called == backend and (call["reply"] or call["cost_usd"] != 0):
                costs.append((call["key"], call["cost_usd"]))
        for key in set(stored_keys(self._cache)) - {key for key, _ in costs}:
            if (reply := load(self._cache, key)) and reply.backend == backend:
                costs.append((key, reply.cost_usd))
        dearest = _highest(*({model_of(key): cost} for key, cost in costs if cost))
        total = sum(dearest.get(model_of(key), 0.0) if cost is None else cost for key, cost in costs)
        return Spent(calls=len(costs), cost_usd=float(total), dearest=dearest)

    def _stop(self, spent: Spent, key: str, cap: str, next_cost: float = 0.0) -> UserError:
        default = " by default" if getattr(self._settings, key) is None else ""
        money = f" for ${spent.cost_usd:.4f}" if spent.cost_usd > 1e-9 else ""
        money += f", and the next may cost ${next_cost:.4f}" if next_cost else ""
        maybe_free = default and not self._settings.hosted and self._settings.price is None
        return UserError(
            f"llm.{key} ({cap}{default}) allows no further call: this workspace has made {spent.calls:,}{money}. "
            f"Their answers are kept. Raise llm.{key} and run the same command again; "
            "`llmens estimate` says what a whole run needs."
            + (" If this server is free, set `llm.price: {input: 0, output: 0}`." if maybe_free else "")
        )


def _read(ledger: Path) -> Spent | None:
    try:
        return Spent.model_validate(read_json(ledger, "spent"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (UserError, ValueError):
        logger.warning("%s is damaged. The logged calls and stored replies are counted instead.", ledger)
        return None


def _highest(*costs: dict[str, float]) -> dict[str, float]:
    """Merge the costs, keeping the highest for each model, which sorts last."""
    return dict(sorted(item for one in costs for item in one.items()))
