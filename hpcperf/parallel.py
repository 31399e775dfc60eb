"""Running work on Dask: threads by default, or whichever scheduler or client is active."""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import dask.base
import dask.local
import dask.threaded

T = TypeVar("T")
_FAN_IN = 8


def _compute(graph: dict[Any, Any], keys: Any, serial: bool = False) -> Any:
    get = dask.local.get_sync if serial else dask.base.get_scheduler() or dask.threaded.get
    return get(graph, keys)


def _leaves(name: str, tasks: Sequence[Callable[[], T]]) -> dict[Any, Any]:
    token = uuid.uuid4().hex
    return {(f"{name}-{token}", index): (task,) for index, task in enumerate(tasks)}


def run_all(name: str, tasks: Sequence[Callable[[], T]]) -> list[T]:
    graph = _leaves(name, tasks)
    return list(_compute(graph, list(graph))) if tasks else []


def map_reduce(name: str, tasks: Sequence[Callable[[], T]], merge: Callable[[list[T]], T], serial: bool = False) -> T:
    """Run tasks and merge their results in a fixed tree, so the order of completion cannot change a float.

    `serial` is for callers that are themselves inside a Dask task.
    """
    graph = _leaves(name, tasks)
    level = list(graph)
    while len(level) > 1:
        merges = f"merge-{uuid.uuid4().hex}"
        groups = [level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN)]
        level = [(merges, index) for index in range(len(groups))]
        graph.update({key: (merge, group) for key, group in zip(level, groups, strict=True)})
    result: T = _compute(graph, level[0], serial) if tasks else merge([])
    return result


class Behind:
    """Does one step of a task on a second thread while the task prepares the next. At most one is under way."""

    def __init__(self) -> None:
        self._pending: Future[None] | None = None

    def start(self, step: Callable[[], None]) -> None:
        self.wait()
        pool = ThreadPoolExecutor(1)
        self._pending = pool.submit(step)
        pool.shutdown(wait=False)

    def wait(self) -> None:
        """Let the step under way finish, and raise what it raised."""
        pending, self._pending = self._pending, None
        if pending:
            pending.result()
