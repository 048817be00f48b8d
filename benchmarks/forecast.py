"""`init --forecast` and `train` on a simulated shop, from a Parquet file to every user's forecast.

python benchmarks/forecast.py [--rows N] [--users N]
"""

import argparse
import json
import sys

from common import CACHE, header, measure, playhead, row

VALUES = ("any", "sum(amount)")


def write_orders(path, rows, users):
    from playhead.datasets.shop import simulate_orders

    simulate_orders(int(rows), int(users)).to_parquet(path, index=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=7_500_000)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--values", nargs="+", default=VALUES)
    options = parser.parse_args()
    folder = CACHE / f"shop-{options.rows}-{options.users}"
    folder.mkdir(parents=True, exist_ok=True)
    orders = folder / "orders.parquet"
    if not orders.exists():
        measure(sys.executable, __file__, "--write", orders, options.rows, options.users)

    header("value", "init seconds", "train seconds", "peak GiB", "stages")
    config = folder / "config.yaml"
    for value in options.values:
        flags = ["--forecast", value, "--horizon", "90d", "--force"]
        init = playhead("init", orders, *flags, "--out", config)
        train = playhead("train", config, "--out", folder / "run", "--force", "--json")
        stages = json.loads(train.output)["stages"]
        slowest = ", ".join(f"{name} {time:.0f}" for name, time in stages.items() if time >= 3)
        row(value, init.seconds, train.seconds, max(init.peak_gib, train.peak_gib), slowest)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write_orders(*sys.argv[2:])
    else:
        main()
