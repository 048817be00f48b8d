"""The search from end to end: its stages, its budget, and what it leaves."""

import contextlib
import time

import pandas as pd

from playhead.auto.document import Document
from playhead.auto.search import moves, tuning
from playhead.auto.search.proposals import propose
from playhead.auto.search.selector import Attempt, Selector
from playhead.base.errors import InputError
from playhead.base.files import atomic, refuse_to_replace
from playhead.base.places import PathLike, place
from playhead.base.work import OutOfTime, thread_limit, until
from playhead.data.writing import refuse_to_overwrite
from playhead.pipelines.config import ConfigLike, load_config

USED_SHARE = 0.98
"""The share of the budget to plan for. The rest is for starting, and for the last step to end."""


def search(
    config: ConfigLike, minutes: float = 10, out: PathLike | None = None, *, force: bool = False
) -> pd.DataFrame:
    """Look for a better config, write it to `out`, and return a table of what was tried.

    Changes are judged on rows that the config's validation leaves. The table's last line scores the
    result on the validation rows, which played no part. The table's `attrs["config"]` has the
    config too. Ctrl-C ends the search with the best config so far.

    Args:
        config: The config to start from: a YAML file, a mapping or a `Config`.
        minutes: The most time to take.
        out: The file for the better config, which keeps the comments of the first.
        force: Whether to replace `out` if it exists.
    """
    if not minutes > 0:
        raise InputError("--minutes: must be more than 0.")
    loaded = load_config(config)
    document = Document.of(config)
    selector = Selector(document, deadline=time.monotonic() + 60 * minutes * USED_SHARE)
    if out is not None:
        refuse_to_replace(place(out), force)
        refuse_to_overwrite(out, loaded.data.sources)
        document.text(place(out).parent)  # Fail before the search, if it cannot be written.
    verdict = _search_until_stopped(selector, loaded.threads)
    if out is not None:
        with atomic(place(out), force) as file:
            file.write_text(selector.document.text(place(out).parent), "utf-8")
    return _table_of_attempts(selector, verdict)


def _search_until_stopped(selector: Selector, threads: int | None) -> str:
    """Run the search, and return a sentence on how it ended."""
    try:
        with thread_limit(threads), until(selector.deadline):
            _run_stages(selector)
            return selector.conclude()
    except KeyboardInterrupt:
        return "Interrupted: this is the best config so far, and it has no final score."
    except OutOfTime:
        return (
            "Out of time: this is the best config so far, and it has no final score. "
            "Allow more --minutes."
        )
    except InputError as error:
        if not selector.has_kept_a_change:
            raise
        return f"This is the best config so far, and it has no final score: {error}"


def _run_stages(selector: Selector) -> None:
    selector.begin()
    with contextlib.suppress(OutOfTime):
        proposals = propose(selector.final_evaluator.config)
        moves.try_the_recipe(selector, proposals.recipe)
        moves.add_features(selector, proposals)
        moves.drop_features(selector)
    # Score now, so that a change which tuning keeps costs only its own model once more.
    selector.score_on_validation_rows()
    with contextlib.suppress(OutOfTime):
        tuning.tune_models(selector)


def _table_of_attempts(selector: Selector, verdict: str) -> pd.DataFrame:
    table = pd.DataFrame(selector.attempts, columns=Attempt._fields)
    table = table.astype({"gain": float, "needed": float, "kept": bool})
    table.attrs = {
        "notes": [f"Screened {selector.screened_count:,} generators.", verdict],
        "config": selector.document.config.as_yaml(defaults=False),
    }
    return table
