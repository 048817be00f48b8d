"""What the benchmarks share: simulated inputs, a stopwatch for processes, and Markdown tables."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

CACHE = Path(tempfile.gettempdir()) / "playhead-benchmarks"
ROLES = {"user": "user_id", "item": "media_id", "time": "ts_listen", "target": "is_listened"}
GIB = 2**30
MAXRSS_PER_GIB = GIB if sys.platform == "darwin" else 2**20
"""macOS gives a process's peak memory in bytes, and Linux in KiB."""


class Measurement(NamedTuple):
    """What a process took, and what it printed."""

    seconds: float
    peak_gib: float
    output: str


def simulated(rows):
    """Return a folder with train.parquet, test.parquet and answers.parquet."""
    folder = CACHE / str(rows)
    if not (folder / "answers.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        # A child writes them, or this process's memory would count in later children's peaks.
        measure(sys.executable, __file__, rows, folder)
    return folder


def measure(*command):
    """Run a command, and return its `Measurement`."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        words = [str(word) for word in command]
        process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors, text=True)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            raise RuntimeError(f"{command} failed:\n{errors.read().decode()}")
    seconds = time.perf_counter() - started
    return Measurement(seconds, usage.ru_maxrss / MAXRSS_PER_GIB, output)


def playhead(*arguments):
    """Run a command of Playhead's, and return its `Measurement`."""
    return measure(sys.executable, "-m", "playhead", *arguments)


def row(*cells):
    """Print a row of a Markdown table."""
    texts = [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def header(*names):
    """Begin a Markdown table."""
    print()
    row(*names)
    print("|" + "---|" * len(names))


def _write_simulation(rows, folder):
    from playhead.datasets.simulator import simulate_log

    simulation = simulate_log(rows)
    simulation.train.to_parquet(folder / "train.parquet", index=False)
    simulation.test.to_parquet(folder / "test.parquet", index=False)
    simulation.answers.to_parquet(folder / "answers.parquet", index=False)


if __name__ == "__main__":
    _write_simulation(rows=int(sys.argv[1]), folder=Path(sys.argv[2]))
