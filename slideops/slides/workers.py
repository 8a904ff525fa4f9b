"""Processes that read slides, so that a file which hangs or kills its reader fails alone."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import LifoQueue
from typing import Any, ParamSpec, Self, TypeVar

from ..errors import SlideError
from ..parallel import ahead, usable_cores
from .worker import Worker

P = ParamSpec("P")
R = TypeVar("R")


class Readers:
    def __init__(self, count: int | None = None, shared_file: int | None = None) -> None:
        self.count = count or usable_cores()
        self._workers = [Worker(shared_file) for _ in range(self.count)]
        self._idle: LifoQueue[Worker] = LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(self.count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.retire()
        self._threads.shutdown()

    def start(self) -> None:
        """Start them all now, rather than as work arrives."""
        for worker in self._workers:
            worker.connect()

    def submit(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Future[R | SlideError]:
        """Run a module-level function in a reader. Whatever goes wrong comes back as a value."""
        return self._threads.submit(self._run, (function, args, kwargs))

    def call(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        result: R | SlideError = self._run((function, args, kwargs))
        if isinstance(result, SlideError):
            raise result
        return result

    def map(self, function: Callable[..., R], items: Iterable[Any], *args: Any) -> Iterator[R | SlideError]:
        futures = (self.submit(function, item, *args) for item in items)
        return (future.result() for future in ahead(futures, self.count))

    def _run(self, task: object) -> Any:
        worker = self._idle.get()
        try:
            return worker.run(task)
        finally:
            self._idle.put(worker)
