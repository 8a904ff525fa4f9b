"""Slides are read in separate processes, so that a file which hangs or kills its reader fails alone."""

import os
import re
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from queue import LifoQueue
from typing import Any, Self

import psutil

from ..errors import SlideError
from ..utils.logging import log
from ..utils.names import readable
from ..utils.parallel import prefetch, usable_cores
from .readers.base import COPY_AGAIN, EXPORT

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")


# Starting a reader takes a second of imports, which is longer than most of its work.
_SPARES: list[tuple[tuple[psutil.Popen, Connection], tuple[object, ...]]] = []
_MOST_SPARES = 4
_REST = None


class ReaderPool:
    def __init__(self, count: int | None = None, shared_file: int | None = None, single_use: bool = False) -> None:
        """Unless they share a file or are `single_use`, its idle processes are kept for the next pool."""
        self._single_use = single_use or shared_file is not None
        self.count = count or usable_cores()
        self._workers = [ReaderProcess(shared_file, fresh=self._single_use) for _ in range(self.count)]
        self._idle: LifoQueue[ReaderProcess] = LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(self.count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.retire(keep=not self._single_use)
        self._threads.shutdown()

    def start(self) -> None:
        """Start them all now, rather than as work arrives."""
        for worker in self._workers:
            worker.connect()

    def prepare(self, function: Callable[..., object]) -> Future[str | SlideError]:
        """Have a reader import what the function needs, which its first call would otherwise wait for."""
        return self.submit(repr, function)

    def submit[**P, R](self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Future[R | SlideError]:
        """Run a module-level function in a reader. Whatever goes wrong comes back as a value."""
        return self._threads.submit(self._run, (function, args, kwargs))

    def call[**P, R](self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        result: R | SlideError = self._run((function, args, kwargs))
        if isinstance(result, SlideError):
            raise result
        return result

    def map[R](self, function: Callable[..., R], items: Iterable[Any], *args: Any) -> Iterator[R | SlideError]:
        futures = (self.submit(function, item, *args) for item in items)
        return (future.result() for future in prefetch(futures, self.count))

    def _run(self, task: object) -> Any:
        worker = self._idle.get()
        try:
            return worker.run(task)
        finally:
            self._idle.put(worker)


class ReaderProcess:
    def __init__(self, shared_file: int | None, fresh: bool) -> None:
        self._fresh = fresh
        self._busy = False
        self._shared = () if shared_file is None else (shared_file,)
        self._running: tuple[psutil.Popen, Connection] | None = None
        self._retired = False
        self._lock = threading.Lock()

    def connect(self) -> tuple[psutil.Popen, Connection]:
        with self._lock:
            if self._retired:
                raise EOFError
            if self._running is None and not self._fresh:
                self._running = _take_spare()
            if self._running is None:
                ours, theirs = Pipe()
                with theirs:
                    # This very copy of the package, wherever it was imported from.
                    code = f"import sys; sys.path[:0] = sys.argv[2:]; import {__name__} as w; w.serve(int(sys.argv[1]))"
                    paths = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
                    process = psutil.Popen(
                        [sys.executable, "-P", "-c", code, str(theirs.fileno()), *paths],
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        pass_fds=(theirs.fileno(), *self._shared),
                        env=os.environ | _ONE_THREAD,
                        process_group=0,  # Ctrl-C is the parent's to handle; here it would look like a bad slide
                    )
                self._running = process, ours
            return self._running

    def run(self, task: object) -> Any:
        self._busy = True
        result = self._exchange(task)
        self._busy = False
        for told in getattr(result, "__notes__", ()):
            log.info(told, extra={"log_only": True})
        return result

    def _exchange(self, task: object) -> Any:
        patience = float(os.environ.get("SLIDEOPS_READ_TIMEOUT", "60"))
        try:
            process, connection = self.connect()
            connection.send(task)
            if connection.poll(1):
                return connection.recv()
            before, now = None, _input_so_far(process)
            while now != before:  # a huge slide may take long, so long as it is being read
                if connection.poll(patience):
                    return connection.recv()
                before, now = now, _input_so_far(process)
            failure = f"reading it made no progress for {patience:g} s (SLIDEOPS_READ_TIMEOUT)"
        except EOFError, ConnectionError, psutil.Error:
            failure = "it crashed its reader"
        self._stop()
        return SlideError(failure)

    def retire(self, keep: bool) -> None:
        with self._lock:
            self._retired = True
            if keep and self._running and not self._busy and len(_SPARES) < _MOST_SPARES:
                with suppress(OSError):
                    self._running[1].send(_REST)
                _SPARES.append((self._running, _surroundings()))
                self._running = None
        self._stop()

    def _stop(self) -> None:
        with self._lock:
            if self._running:
                self._running[0].kill()
                self._running[0].wait()
            self._running = None


def _take_spare() -> tuple[psutil.Popen, Connection] | None:
    with suppress(IndexError):
        while True:
            (process, connection), surroundings = _SPARES.pop()
            if surroundings == _surroundings() and process.poll() is None:
                return process, connection
            process.kill()
            process.wait()
    return None


def _surroundings() -> tuple[object, ...]:
    return os.getpid(), Path.cwd()


def _input_so_far(process: psutil.Popen) -> tuple[int, ...]:
    return tuple(process.io_counters()) if sys.platform == "linux" else ()


def serve(descriptor: int) -> None:
    from .readers.opening import forget_reader

    os.nice(5)  # readers run ahead, so whoever feeds the encoder should never wait for a core
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    connection = Connection(descriptor)
    while True:
        try:
            task = connection.recv()
        except EOFError, ConnectionError:
            return
        if task is _REST:
            forget_reader()  # a spare must hold no slide open
            continue
        function, args, kwargs = task
        try:
            result = function(*args, **kwargs)
        except Exception as error:  # noqa: BLE001  (decoders raise anything at a corrupt file)
            forget_reader()
            result = error if isinstance(error, SlideError) else _translated(error)
        connection.send(result)


def _translated(error: Exception) -> SlideError:
    """The file is to blame only for what the system or a decoder raised. The rest are faults of ours."""
    files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
    decoding = any(file.parent == Path(__file__).with_name("readers") for file in files)
    in_a_library = not files[-1].is_relative_to(Path(__file__).parents[1])
    told = re.sub(r"\w+\(\):? ", "", readable(str(error))) or type(error).__name__  # less the C function's name
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and (error.errno or not decoding)):
        translated = SlideError(f"it cannot be read: {told}")
    elif decoding and (in_a_library or isinstance(error, OSError)):
        translated = SlideError(
            f"it cannot be read, as it is damaged or oddly written ({told}). "
            f"{COPY_AGAIN}. If other programs open it: {EXPORT}"
        )
    else:
        translated = SlideError(f"slideops failed on it ({error!r}), and its log has the traceback")
    translated.add_note(readable("".join(traceback.format_exception(error))))
    return translated


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
