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
from typing import Any

import psutil
from tqdm import tqdm

from playhead.base.errors import InputError

logger = logging.getLogger("playhead")
_limit: ContextVar[int | None] = ContextVar("threads", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)
CONTAINER_LIMITS = [
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
]
"""Where cgroups, of version 2 and of version 1, keep a container's limit on memory."""
ALWAYS_FITS_BYTES = 2**28
"""Every machine has this much memory, so a smaller need is not checked."""
HERE = -1
"""A thread limit for work that takes milliseconds: the calling thread, with no pool or bar."""

_has_forked_openmp = False


def _after_fork() -> None:
    """Limit a forked child to one thread if its parent had loaded a booster.

    The boosters' OpenMP threads do not survive a fork, and a child that asks for them hangs.
    """
    global _has_forked_openmp
    if not {"xgboost", "lightgbm"}.isdisjoint(sys.modules):
        _has_forked_openmp = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def threads() -> int:
    """Return how many threads a step may use: the limit, or every core open to this process."""
    limit = _limit.get()
    if _has_forked_openmp or limit == HERE:
        return 1
    if limit:
        return limit
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def _temporarily[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def thread_limit(limit: int | None) -> AbstractContextManager[None]:
    """Limit the threads of a block, as a config's `threads` does. None allows every core.

    Inside a block whose limit is HERE, a new limit changes nothing.
    """
    if _limit.get() == HERE:
        limit = HERE
    return _temporarily(_limit, limit)


class OutOfTime(Exception):
    """Work went on past the deadline that `until` set."""


def until(deadline: float) -> AbstractContextManager[None]:
    """Set a deadline for a block, in `time.monotonic()`. Progress after it raises OutOfTime."""
    return _temporarily(_deadline, deadline)


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` steps.

    On a terminal, a bar with the `label` appears once the work has taken a second.
    """
    deadline = _deadline.get()
    with tqdm(desc=label, total=total, delay=1, leave=False, disable=None) as bar:

        def step() -> None:
            if time.monotonic() > deadline:
                raise OutOfTime
            bar.update()

        yield step


def in_parallel[T, R](function: Callable[[T], R], items: Iterable[T], label: str = "") -> list[R]:
    """Return the function's result for each item, in order, computed on a pool of threads."""
    if _limit.get() == HERE:
        return [function(item) for item in items]
    items = list(items)
    # A new thread does not inherit context variables, so each is given the limit.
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


def in_background(job: Callable[[], None]) -> None:
    """Start a job that nothing waits for, except a fork: the child must inherit no held lock."""
    thread = threading.Thread(target=job, daemon=True)
    thread.start()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=thread.join)


class Memo:
    """A cache of values that several threads want and only one should compute."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._values: dict[Hashable, Any] = {}

    def __call__[T](self, name: Hashable, compute: Callable[[], T]) -> T:
        """Return the value of this name, and compute it if no thread has done so yet."""
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._values:
                self._values[name] = compute()
            return self._values[name]


class Stopwatch:
    """Logs the stages of a pipeline, and keeps their seconds. `quiet` logs at the debug level."""

    def __init__(self, quiet: bool = False) -> None:
        self.seconds: dict[str, float] = {}
        self.quiet = quiet

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        """Log the start of a stage, and add the time that the block takes to its seconds."""
        logger.log(logging.DEBUG if self.quiet else logging.INFO, "%s ...", stage)
        start = time.perf_counter()
        yield
        elapsed = time.perf_counter() - start
        self.seconds[stage] = round(self.seconds.get(stage, 0) + elapsed, 3)


def require_memory(size: float, what: str, remedy: str) -> None:
    """Raise InputError if the machine could never hold `size` bytes.

    The message starts with `what` needs them, in the plural, and ends with the `remedy`.
    """
    if size <= ALWAYS_FITS_BYTES:
        return
    limit = _memory_limit()
    if size > limit:
        raise InputError(
            f"{what} need {size / 2**30:,.1f} GiB, and this machine has {limit / 2**30:.1f}. "
            f"{remedy}"
        )


def _memory_limit() -> int:
    """Return the bytes that this process may use. In a container, that is less than the host's."""
    texts = [file.read_text().strip() for file in CONTAINER_LIMITS if file.is_file()]
    container_limits = [int(text) for text in texts if text.isdecimal()]  # "max" means no limit
    return min([psutil.virtual_memory().total, *container_limits])
