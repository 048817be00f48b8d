"""`init`, `train` and `score` on six public tasks, with no edits. docs/accuracy.md describes the files.

python examples/public_logs.py FOLDER OUT [--recipe deezer] [--tasks 30music,kuairand] [--plain] [--search MINUTES]
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from ruamel.yaml import YAML

KUAIRAND = "--target long_view --user user_id --item video_id --time time_ms"
KUAIRAND += " --join kuairand/users.csv.gz --join kuairand/videos.csv.gz"
TASKS = {
    "30music": "--target finished --user user_id --item song_id --time ts",
    "kuairand": KUAIRAND,
    "kuairand-future": KUAIRAND,
    "assist09": "--target correct --user user_id --item item_id --clock order",
    "xwines": "--target Rating --user UserID --item WineID --time Date --join xwines/wines.csv",
    "emi": "--target Rating --user User --item Track --join emi/users.csv.gz --join emi/words.csv.gz",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("out", type=Path)
parser.add_argument("--recipe", default="auto")
parser.add_argument("--tasks", default=",".join(TASKS))
parser.add_argument(
    "--plain", action="store_true", help="keep only the counts and means of single keys"
)
parser.add_argument("--search", type=float, help="minutes of search before training")
options = parser.parse_args()


def playhead(*arguments):
    command = [sys.executable, "-m", "playhead", *map(str, arguments)]
    said = subprocess.run(command, cwd=options.folder, capture_output=True, text=True, check=False)
    return sys.exit(said.stderr) if said.returncode else said.stdout


def make_plain(path):
    config = YAML(typ="safe").load(path)
    counted = next(entry["keys"] for entry in config["features"] if entry["kind"] == "count")
    keys = [key for key in counted if isinstance(key, str) and not key.startswith("buckets.")]
    features = [{"kind": kind, "keys": list(keys)} for kind in ("count", "target_mean")]
    YAML().dump(
        {part: config[part] for part in ("data", "clock", "validation")} | {"features": features},
        path,
    )


print("| task | metric | validation | test | seconds |\n|---|---|---|---|---|")
for task in options.tasks.split(","):
    name = (
        f"{task}-{'plain' if options.plain else options.recipe}{'-searched' * bool(options.search)}"
    )
    run = options.out.resolve() / name
    started = time.perf_counter()
    config = run.with_suffix(".yaml")
    is_replayed = "--clock order" in TASKS[task]
    files = (
        [f"{task}/train.tsv.gz"]
        if is_replayed
        else [f"{task}/train.csv.gz", "--test", f"{task}/test.csv"]
    )
    playhead(
        "init", *files, *TASKS[task].split(), "--recipe", options.recipe, "--out", config, "--force"
    )
    if options.plain:
        make_plain(config)
    if options.search:
        begun = time.perf_counter()
        table = playhead("search", config, "--minutes", options.search, "--out", config, "--force")
        run.with_suffix(".txt").write_text(
            f"{table}The search took {time.perf_counter() - begun:.0f} s.\n"
        )
    playhead("train", config, "--out", run, "--force")
    found = json.loads(
        playhead(
            "score", run, f"{task}/{'test.tsv.gz' if is_replayed else 'answers.csv'}", "--json"
        )
    )
    scores = " | ".join(
        f"{found[part]:.4f} ± {found[f'{part}_margin']:.4f}" for part in ("validation", "test")
    )
    print(
        f"| {task} | {found['metric']} | {scores} | {time.perf_counter() - started:.0f} |",
        flush=True,
    )
