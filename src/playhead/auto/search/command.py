"""The search from end to end: its stages, its budget, and what it leaves."""

import contextlib
import time

import pandas as pd

from playhead.auto.search import moves, tuning
from playhead.auto.search.document import Document
from playhead.auto.search.proposals import propose
from playhead.auto.search.selector import Line, Selector
from playhead.base.errors import InputError
from playhead.base.files import atomic, refuse_to_replace
from playhead.base.places import PathLike, place
from playhead.base.work import OutOfTime, thread_limit, until
from playhead.data.writing import refuse_to_overwrite
from playhead.pipelines.config import ConfigLike, load_config

USED_SHARE = 0.98
"""Of the budget. The rest is for starting, and for the step that is under way at the end."""


def search(
    config: ConfigLike, minutes: float = 10, out: PathLike | None = None, *, force: bool = False
) -> pd.DataFrame:
    """Look for a better config for at most `minutes`, write it to `out`, and return a table of what was tried.

    Changes are judged on rows that the config's validation leaves. The table's last line scores the result on the
    validation rows, which played no part. Ctrl-C ends the search with the best config so far. The table's
    `attrs["config"]` has the config too.
    """
    if not minutes > 0:
        raise InputError("--minutes: must be more than 0.")
    loaded = load_config(config)
    selector = Selector(Document.of(config), time.monotonic() + 60 * minutes * USED_SHARE)
    if out is not None:
        refuse_to_replace(place(out), force)
        refuse_to_overwrite(out, loaded.data.sources)
        selector.document.text(place(out).parent)  # fails now, if it cannot be written
    try:
        with thread_limit(loaded.threads), until(selector.deadline):
            _explore(selector)
            verdict = selector.verdict()
    except KeyboardInterrupt:
        verdict = "Interrupted: this is the best config so far, and it has no final score."
    except OutOfTime:
        verdict = "Out of time: this is the best config so far, and it has no final score. Allow more --minutes."
    except InputError as error:
        if selector.document is selector.start:
            raise
        verdict = f"This is the best config so far, and it has no final score: {error}"
    if out is not None:
        with atomic(place(out), force) as file:
            file.write_text(selector.document.text(place(out).parent), "utf-8")
    table = pd.DataFrame(selector.lines, columns=Line._fields).astype(
        {"gain": float, "needed": float, "kept": bool}
    )
    notes = [f"Screened {selector.screened:,} generators.", verdict]
    table.attrs = {"notes": notes, "config": selector.document.config.as_yaml(defaults=False)}
    return table


def _explore(selector: Selector) -> None:
    selector.begin()
    with contextlib.suppress(OutOfTime):
        proposals = propose(selector.final.config)
        moves.try_the_recipe(selector, proposals.recipe)
        moves.add_features(selector, proposals)
        moves.drop_features(selector)
    selector.score()  # now, so that what tuning keeps costs only its own model once more
    with contextlib.suppress(OutOfTime):
        tuning.tune_models(selector)
