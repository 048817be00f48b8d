"""The Dask cluster, and the scratch folder that it shares with us."""

import contextlib
import itertools
import logging
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NewType, Self

import cloudpickle
import distributed

from playhead.base.errors import InputError
from playhead.base.places import PathLike, place
from playhead.base.work import HERE, progress, thread_limit, threads
from playhead.pipelines.plugins import PLUGIN_MODULE

Shared = NewType("Shared", Path)
"""The file that holds a value for many tasks."""

CONNECTING_SECONDS = 10
WAITING_SECONDS = 60


@dataclass(frozen=True)
class Workers:
    """A connection to a cluster, with a scratch folder that all its workers see."""

    client: distributed.Client
    folder: Path

    @classmethod
    @contextlib.contextmanager
    def open(cls, cluster: Any, out: PathLike | None) -> Iterator[Self]:
        """Connect to a cluster: a Dask client, a scheduler's address, or `local`.

        The scratch folder lies beside a local `out`, or else in the temporary folder.
        """
        target = None if out is None else place(out)
        home = target.resolve().parent if isinstance(target, Path) else Path(tempfile.gettempdir())
        home.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(
            prefix=".playhead-", dir=home, ignore_cleanup_errors=True
        )
        try:
            with scratch as folder, _client(cluster) as client:
                workers = cls(client, Path(folder))
                workers.require_visible(
                    workers.folder, "Give an --out on a disk that they all share."
                )
                yield workers
        except distributed.KilledWorker as error:
            remedy = "Give each worker more memory, or fewer threads."
            raise InputError(
                f"--cluster: workers keep dying in the task {error.task}. {remedy}"
            ) from None
        finally:
            _load.cache_clear()

    @property
    def threads(self) -> int:
        """How many tasks the cluster can run at once."""
        return max(1, sum(self.client.nthreads().values()))

    def require_visible(self, path: Path, remedy: str) -> None:
        """Raise InputError, with this `remedy`, unless every worker can see `path`."""
        for worker, is_seen in self.client.run(path.exists).items():
            if not is_seen:
                raise InputError(f"--cluster: the worker {worker} cannot see {path}. {remedy}")

    def share(self, value: Any) -> Shared:
        """Write a value for many tasks, which each worker loads once."""
        path = self.folder / uuid.uuid4().hex
        path.write_bytes(_pickled(value))
        return Shared(path)

    def spread(
        self, function: Callable[..., Any], shared: Shared, items: list[Any], **settings: Any
    ) -> list[Any]:
        """As `map`, but return futures, whose results stay on the workers.

        The workers take the items in turn, so that each has the same ones every time.
        """
        submit = partial(self.client.submit, _run, shared, allow_other_workers=True, pure=False)
        turns = zip(items, itertools.cycle(sorted(self.client.nthreads())))
        return [
            submit(_pickled((function, item, settings)), workers=worker) for item, worker in turns
        ]

    def map[R](
        self,
        label: str,
        function: Callable[..., R],
        shared: Shared,
        items: Iterable[Any],
        **settings: Any,
    ) -> list[R]:
        """Return `function(shared value, item, **settings)` for each item, each run on one thread.

        `label` names the tasks in the progress bar and in Dask.
        """
        tasks = (_pickled((function, item, settings)) for item in items)
        name = label.replace(" ", "-")
        futures = [
            self.client.submit(_run, shared, task, key=f"{name}-{uuid.uuid4()}") for task in tasks
        ]
        results = []
        try:
            with progress(label, len(futures)) as step:
                for future in futures:
                    results.append(future.result())
                    step()
        except BaseException:
            self.client.cancel(futures)
            raise
        return results


def _pickled(value: Any) -> bytes:
    """Pickle a value with the code of plugin files, which a worker could not import."""
    for name in [name for name in sys.modules if name.startswith(PLUGIN_MODULE)]:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    return cloudpickle.dumps(value)


def _run(shared: Shared, task: bytes) -> Any:
    function, item, settings = cloudpickle.loads(task)
    with thread_limit(HERE):
        return function(_load(shared), item, **settings)


@lru_cache(2)
def _load(shared: Shared) -> Any:
    return cloudpickle.loads(shared.read_bytes())


@contextlib.contextmanager
def _client(cluster: Any) -> Iterator[distributed.Client]:
    if isinstance(cluster, distributed.Client):
        yield cluster
    elif cluster == "local":
        with _local_cluster() as local, local.get_client() as client:
            yield client
    else:
        with _connected(str(cluster)) as client:
            yield client


def _local_cluster() -> distributed.LocalCluster:
    """Start one worker in this process. Threads start at once, and the kernels release the GIL."""
    return distributed.LocalCluster(
        processes=False,
        n_workers=1,
        threads_per_worker=threads(),
        memory_limit=None,
        silence_logs=logging.CRITICAL,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def _connected(address: str) -> distributed.Client:
    try:
        client = distributed.Client(address, timeout=CONNECTING_SECONDS, set_as_default=False)
    except OSError, ValueError:
        remedy = "Give `local`, or the address of a running scheduler, like tcp://10.0.0.1:8786."
        raise InputError(f"--cluster: no Dask scheduler answers at {address}. {remedy}") from None
    try:
        client.wait_for_workers(1, timeout=WAITING_SECONDS)
    except TimeoutError:
        client.close()
        raise InputError(
            f"--cluster: {address} has no workers. Start some: dask worker {address}"
        ) from None
    return client
