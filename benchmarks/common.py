"""What the benchmarks share: simulated inputs, and a stopwatch for whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CACHE = Path(tempfile.gettempdir()) / "playhead-benchmarks"
ROLES = {"user": "user_id", "item": "media_id", "time": "ts_listen", "target": "is_listened"}


def simulated(rows):
    """A folder with train.parquet, test.parquet and answers.parquet. A child writes it, so that we stay small."""
    folder = CACHE / str(rows)
    if not (folder / "answers.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        measure(sys.executable, __file__, rows, folder)
    return folder


def measure(*command):
    """The seconds, the peak GiB and the output of a command."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as said:
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=said, text=True
        )
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            said.seek(0)
            raise RuntimeError(f"{command} failed:\n{said.read().decode()}")
    return (
        time.perf_counter() - started,
        usage.ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20),
        output,
    )


def playhead(*arguments):
    return measure(sys.executable, "-m", "playhead", *arguments)


def row(*cells):
    print(
        "| "
        + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
        + " |",
        flush=True,
    )


def header(*names):
    print()
    row(*names)
    print("|" + "---|" * len(names))


if __name__ == "__main__":
    from playhead.datasets.simulator import simulate_log

    simulation = simulate_log(int(sys.argv[1]))
    for name in ("train", "test", "answers"):
        getattr(simulation, name).to_parquet(Path(sys.argv[2]) / f"{name}.parquet", index=False)
