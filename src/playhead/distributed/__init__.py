"""`featurize` and `train` on Dask, for a log that outgrows memory.

The log is encoded into slices on disk, sorted into the timeline's order, and shuffled into shards
by key. Each shard then streams through the same kernels as in one process. Dask runs the tasks,
and runs again those of a worker that dies.

- A partition is any set of rows on the workers' disk.
- A slice is a partition of consecutive rows, of the file or of the timeline.
- A shard is a partition with all the rows that have some values of one column.
- A chunk is as much of a partition as a sweep holds in memory at once.
"""

from importlib.util import find_spec

from playhead.base.errors import InputError

if not find_spec("distributed"):
    raise InputError(
        "--cluster needs Dask. Install Playhead with its dask extra: pip install 'playhead[dask]'."
    )
