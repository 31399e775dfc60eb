"""Running work on Dask: threads by default, or whichever scheduler or client is active."""

import copy
import pickle
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import cloudpickle  # type: ignore[import-untyped]
import dask.base
import dask.config
import dask.local
import dask.threaded
from dask.callbacks import Callback

from hpcperf.model.errors import HpcperfError

T = TypeVar("T")
#: Is told how many tasks of a computation are done, and how many it has.
Watcher = Callable[[int, int], None]
_FAN_IN = 8
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_inside_task: ContextVar[bool] = ContextVar("inside_task", default=False)


class _WorkerSettings:
    """Dask's configuration belongs to a whole process, so tasks that want different settings take turns."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._in_force: dict[str, Any] = {}
        self._users = 0
        self._undo = ExitStack()

    @contextmanager
    def using(self, settings: dict[str, Any]) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._users or self._in_force == settings)
            if not self._users and settings != dask.config.get("hpcperf", {}):
                self._undo.enter_context(dask.config.set(hpcperf=settings))
            self._in_force = settings
            self._users += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                if not self._users:
                    self._undo.close()
                    self._changed.notify_all()


_worker_settings = _WorkerSettings()


class _Bundle:
    """The functions of a computation, as one node of its graph.

    They share runs and manifests, which Dask would pickle anew for each task. A bundle reaches each worker once, and
    brings the settings of the process that asked.
    """

    def __init__(self, functions: Sequence[Callable[..., Any]] | None) -> None:
        self.key = f"bundle-{uuid.uuid4().hex}"
        self._functions = functions
        self._pickled = b""
        self._settings: dict[str, Any] | None = None  # None in the process that made it
        self._unpickling = threading.Lock()

    def __getstate__(self) -> tuple[str, bytes, dict[str, Any]]:
        if self._settings is not None:
            return self.key, self._pickled, self._settings
        return self.key, cloudpickle.dumps(self._functions), copy.deepcopy(dask.config.get("hpcperf", {}))

    def __setstate__(self, state: tuple[str, bytes, dict[str, Any]]) -> None:
        self.key, self._pickled, self._settings = state
        self._functions, self._unpickling = None, threading.Lock()

    def __dask_tokenize__(self) -> str:
        return self.key

    def __sizeof__(self) -> int:
        return len(self._pickled)

    def call(self, index: int, *arguments: Any) -> Any:
        with self._unpickling:
            if self._functions is None:
                self._functions = pickle.loads(self._pickled)
        token = _inside_task.set(True)
        try:
            with nullcontext() if self._settings is None else _worker_settings.using(self._settings):
                return self._functions[index](*arguments)
        finally:
            _inside_task.reset(token)


def task_graph(keys: Sequence[Any], tasks: Sequence[Callable[[], Any]]) -> dict[Any, Any]:
    """A Dask graph that gives each task's result under its key."""
    bundle = _Bundle(tasks)
    return {bundle.key: bundle} | {key: (_Bundle.call, bundle.key, index) for index, key in enumerate(keys)}


def _new_keys(name: str, count: int) -> list[tuple[str, int]]:
    token = uuid.uuid4().hex
    return [(f"{name}-{token}", index) for index in range(count)]


def run_all(name: str, tasks: Sequence[Callable[[], T]]) -> list[T]:
    keys = _new_keys(name, len(tasks))
    return _compute(task_graph(keys, tasks), keys) if tasks else []


def map_reduce(name: str, tasks: Sequence[Callable[[], T]], merge: Callable[[list[T]], T], serial: bool = False) -> T:
    """Run tasks and merge their results in a fixed tree, so the order of completion cannot change a float.

    `serial` is for callers that are themselves inside a Dask task.
    """
    if not tasks:
        return merge([])
    level = _new_keys(name, len(tasks))
    graph = task_graph(level, tasks)
    merger = _Bundle([merge])
    while len(level) > 1:
        groups = [level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN)]
        level = _new_keys("merge", len(groups))
        graph[merger.key] = merger
        graph.update({key: (_Bundle.call, merger.key, 0, group) for key, group in zip(level, groups, strict=True)})
    result: T = _compute(graph, level, serial)[0]
    return result


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Follow the progress of what this thread computes, on threads or on a cluster."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def _compute(graph: dict[Any, Any], keys: list[Any], serial: bool = False) -> list[Any]:
    if serial or _inside_task.get():  # a task that waited for other tasks could hold the thread that they need
        return list(dask.local.get_sync(graph, keys, callbacks=[]))
    # Dask looks for a client by importing `distributed`, which takes longer than a small question.
    may_be_chosen = "distributed" in sys.modules or dask.config.get("scheduler", None)
    get: Any = (may_be_chosen and dask.base.get_scheduler()) or dask.threaded.get
    watcher = _watcher.get()
    client = getattr(get, "__self__", None)
    if hasattr(client, "gather"):
        return _compute_on_cluster(client, graph, keys, watcher)
    if watcher is None:
        return list(get(graph, keys))
    total = sum(not isinstance(node, _Bundle) for node in graph.values())
    with Callback(
        start=lambda _: watcher(0, total),
        posttask=lambda key, result, graph, state, worker: watcher(len(state["finished"]), total),
    ):
        return list(get(graph, keys))


def _compute_on_cluster(client: Any, graph: dict[Any, Any], keys: list[Any], watcher: Watcher | None) -> list[Any]:
    from distributed import KilledWorker, as_completed
    from distributed.scheduler import NoValidWorkerError, NoWorkerError

    followed = [key for key, node in graph.items() if not isinstance(node, _Bundle)] if watcher else keys
    # Dask's advice on a large graph is to scatter it, but scattered data dies with its worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "2 GB"}):
        futures = dict(zip(followed, client.get(graph, followed, sync=False), strict=True))
    try:
        if watcher:
            wanted = set(keys)
            watcher(0, len(futures))
            finished = as_completed(futures.values(), loop=client.loop)  # type: ignore[no-untyped-call]
            for done, future in enumerate(finished, 1):
                if future.status in ("error", "cancelled"):
                    future.result()
                if future.key not in wanted:
                    future.release()  # or the workers would keep every partial result to the end
                watcher(done, len(futures))
        return list(client.gather([futures[key] for key in keys]))
    except KilledWorker as problem:
        raise HpcperfError(
            f"One task was running on {problem.allowed_failures + 1} workers when they died, the last at "
            f"{problem.last_worker.address}. Most often that is lack of memory: give each thread more."
        ) from None
    except (NoWorkerError, NoValidWorkerError):
        raise HpcperfError(
            "The cluster has lost all its workers. If their jobs ran out of time, raise jobqueue.slurm.walltime."
        ) from None
    except CancelledError as problem:
        raise HpcperfError(f"The scheduler went away or cancelled the work. {problem}") from None
    finally:
        for future in futures.values():
            future.release()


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
