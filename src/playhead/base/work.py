"""Threads, progress and the time that each stage takes."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import psutil
from tqdm import tqdm

from playhead.base.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

logger = logging.getLogger("playhead")
_limit: ContextVar[int | None] = ContextVar("threads", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)
HERE = -1
"""As a limit: the calling thread alone, with no pool or progress bar, for work that takes milliseconds."""


def threads() -> int:
    """How many threads a step may use: the config's `threads`, or every core open to this process."""
    return abs(_limit.get() or 0) or (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def thread_limit(limit: int | None) -> AbstractContextManager[None]:
    return _setting(_limit, limit)


class OutOfTime(Exception):
    pass


def until(deadline: float) -> AbstractContextManager[None]:
    """Work that makes progress after this `time.monotonic()` raises OutOfTime."""
    return _setting(_deadline, deadline)


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[], None]]:
    """A function to call after each step. On a terminal, a bar appears once the work has taken a second."""
    deadline = _deadline.get()
    with tqdm(desc=label, total=total, delay=1, leave=False, disable=None) as bar:

        def step() -> None:
            if time.monotonic() > deadline:
                raise OutOfTime
            bar.update()

        yield step


def in_parallel(function: Callable[[T], R], items: Iterable[T], label: str = "") -> list[R]:
    """`map` on the thread pool."""
    if _limit.get() == HERE:
        return [function(item) for item in items]
    items = list(items)
    pool = ThreadPoolExecutor(threads(), initializer=_limit.set, initargs=(threads(),))
    try:
        with progress(label, len(items)) as step:
            results = []
            for result in pool.map(function, items):
                results.append(result)
                step()
            return results
    finally:
        pool.shutdown(cancel_futures=True)


class Memo:
    """Values that several threads want and one should compute."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._values: dict[Hashable, Any] = {}

    def __call__(self, name: Hashable, compute: Callable[[], T]) -> T:
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._values:
                self._values[name] = compute()
            return self._values[name]


class Stopwatch:
    """Announces the stages of a pipeline, and keeps their seconds."""

    def __init__(self, quiet: bool = False) -> None:
        self.seconds: dict[str, float] = {}
        self.quiet = quiet

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        logger.log(logging.DEBUG if self.quiet else logging.INFO, "%s ...", stage)
        start = time.perf_counter()
        yield
        self.seconds[stage] = round(self.seconds.get(stage, 0) + time.perf_counter() - start, 3)


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse at once what the machine could never hold."""
    if size > 2**28 and size > (total := psutil.virtual_memory().total):
        raise InputError(f"{what} need {size / 2**30:,.1f} GiB, and this machine has {total / 2**30:.1f}. {remedy}")
