"""`featurize` and `train` on Dask, for a log that outgrows memory.

The log is coded into slices on disk, sorted into the timeline's order, and dealt into shards by key. Each shard then
streams through the same kernels as in one process. Dask runs the tasks, and runs again those of a worker that dies.
"""

from importlib.util import find_spec

from playhead.base.errors import InputError

if not find_spec("distributed"):
    raise InputError(
        "--cluster needs Dask. Install Playhead with its dask extra: pip install 'playhead[dask]'."
    )
