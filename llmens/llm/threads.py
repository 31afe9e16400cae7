"""A bounded number of calls at once."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_in_threads(function: Callable[[_Item], _Result], items: Sequence[_Item], threads: int) -> list[_Result]:
    """After an error nothing new starts, but calls in flight finish, since they are paid for.

    Ctrl-C does not wait for them. `ThreadPoolExecutor` would, at exit, for as long as a hung server takes.
    """
    if threads == 1 or len(items) <= 1:
        return [function(item) for item in items]
    waiting = enumerate(items)
    lock, stop = threading.Lock(), threading.Event()
    results: dict[int, _Result] = {}
    errors: list[BaseException] = []

    def work() -> None:
        while not stop.is_set():
            with lock:
                taken = next(waiting, None)
            if taken is None:
                return
            try:
                results[taken[0]] = function(taken[1])
            except BaseException as error:
                errors.append(error)
                stop.set()

    workers = [threading.Thread(target=work, daemon=True) for _ in range(min(threads, len(items)))]
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    finally:
        stop.set()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]
