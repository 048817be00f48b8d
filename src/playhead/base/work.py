"""Threads, progress and the time that each stage takes."""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import psutil
from tqdm import tqdm

from playhead.base.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

logger = logging.getLogger("playhead")
_limit: ContextVar[int | None] = ContextVar("threads", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)
CONTAINER_LIMITS = [
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
]
HERE = -1
"""As a limit: the calling thread alone, with no pool or progress bar, for work that takes milliseconds."""


_has_forked_openmp = False


def _after_fork() -> None:
    """The boosters' OpenMP threads do not survive a fork, and a child that asks for them waits for ever."""
    global _has_forked_openmp
    if not {"xgboost", "lightgbm"}.isdisjoint(sys.modules):
        _has_forked_openmp = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def threads() -> int:
    """How many threads a step may use: the config's `threads`, or every core open to this process."""
    if _has_forked_openmp:
        return 1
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
    """Within the calling thread's own work, which is HERE, a config's limit changes nothing."""
    return _setting(_limit, HERE if _limit.get() == HERE else limit)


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
    if size > 2**28 and size > (total := _memory_limit()):
        raise InputError(
            f"{what} need {size / 2**30:,.1f} GiB, and this machine has {total / 2**30:.1f}. {remedy}"
        )


def _memory_limit() -> int:
    """In a container, the host's memory is not ours."""
    texts = [file.read_text().strip() for file in CONTAINER_LIMITS if file.is_file()]
    return min([psutil.virtual_memory().total, *(int(text) for text in texts if text.isdecimal())])
