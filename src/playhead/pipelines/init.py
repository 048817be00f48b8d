"""`init`: a commented config from a look at the files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from playhead.base.errors import InputError, nearest
from playhead.base.files import PathLike, atomic, refuse_to_replace
from playhead.base.settings import as_list, parse
from playhead.data.settings import Data, is_frame
from playhead.data.sources import read_table
from playhead.data.survey import Survey, survey
from playhead.data.writing import refuse_to_overwrite
from playhead.history.clocks import CLOCKS
from playhead.pipelines.config import Config, parse_config
from playhead.pipelines.draft import Draft
from playhead.pipelines.mirror import Mirror, mirror_log, mirror_test
from playhead.pipelines.recipes import RECIPES
from playhead.pipelines.recipes.kitchen import Kitchen
from playhead.validation.splits import VALIDATIONS


def init(
    train: Any,
    target: str,
    out: PathLike | None = None,
    *,
    test: Any = None,
    join: Sequence[Any] = (),
    user: str | Sequence[str] | None = None,
    item: str | None = None,
    time: str | None = None,
    time_format: str | None = None,
    clock: str | None = None,
    recipe: str = "auto",
    force: bool = False,
) -> Config:
    """Propose a config for a log, and write it to `out` with the reason for each choice.

    Roles that are not given are found. With `out`, a frame is saved as Parquet beside the config, which names it.
    """
    if recipe not in RECIPES:
        raise InputError(f"--recipe: unknown recipe {recipe!r}. {nearest(recipe, RECIPES)}")
    if clock and clock not in CLOCKS:
        raise InputError(f"--clock: unknown clock {clock!r}. {nearest(clock, CLOCKS)}")
    sides = list(as_list(join))
    if out is not None:
        refuse_to_replace(Path(out), force)
        refuse_to_overwrite(out, [train, test, *sides])
    given = {"target": target, "user": user and list(as_list(user)), "item": item, "time": time}
    found = survey(train, test, sides, given, time_format)
    data = parse(Data, {"train": train, "test": test, "formats": found.formats, **found.roles})
    if clock == "time" and not data.time:
        raise InputError("--clock time needs a column of times. Name it with --time, or use --clock order.")

    def place(source: Any, name: str) -> Any:
        if out is None:
            return source
        if is_frame(source):
            frame, source = source, Path(out).with_suffix(f".{name}.parquet")
            with atomic(source, force) as saved:
                pq.write_table(read_table(frame).arrow, saved)
        relative = Path(os.path.relpath(Path(source).resolve(), Path(out).resolve().parent))
        return (Path(source).resolve() if relative.parts[:3] == ("..",) * 3 else relative).as_posix()

    draft = Draft(f"The {recipe} recipe, as `playhead init` proposes it. Paths are relative to this file.")
    draft.put("data.train", place(train, "train"))
    if test is not None:
        draft.put("data.test", place(test, "test"))
    for role, value in found.roles.items():
        draft.put(
            f"data.{role}", value[0] if role == "user" and len(value) == 1 else value, found.reasons.get(role, "")
        )
    if found.formats:
        draft.put("data.formats", found.formats)
    for number, (side, reason) in enumerate(found.joins):
        by = list(side.by) if list(side.by) == list(side.by.values()) else side.by
        name = {"name": f"join{number}"} if is_frame(side.file) else {}
        draft.put("data.joins.-", {"file": place(side.file, f"join{number}"), "by": by, **name}, reason)

    mirror = _mirror(found, data, clock, recipe)
    draft.put("clock", mirror.clock, mirror.reason)
    draft.put("validation", mirror.validation)
    RECIPES[recipe](Kitchen(found, data, CLOCKS.build(mirror.clock), VALIDATIONS.build(mirror.validation), draft))
    for reason in dict.fromkeys(found.left_out.values()):
        draft.note(
            "features", f"Left out, since {reason}: {', '.join(n for n, r in found.left_out.items() if r == reason)}."
        )
    if found.test is None or found.test.find(target):
        draft.note(
            "features", "Check the columns above: list under data.outcomes any that is known only after the event."
        )
    config = parse_config(draft.mapping(), Path(out).parent if out else Path())
    if out is not None:
        with atomic(Path(out), force) as file:
            file.write_text(draft.text(), "utf-8")
    return config


def _mirror(found: Survey, data: Data, clock: str | None, recipe: str) -> Mirror:
    mirror = mirror_test(data, found.train, found.test) if found.test else mirror_log(data, found.train, clock)
    chooser = "--clock"
    if not clock and recipe == "deezer" and mirror.validation["kind"] == "last_n":
        clock, chooser = "peel", "The recipe"
    if clock and clock != mirror.clock["kind"]:
        return replace(mirror.under(clock), reason=f"{mirror.reason} {chooser} asks for the {clock} clock.")
    return mirror
