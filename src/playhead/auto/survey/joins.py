"""Finds how each side table joins the log, and which of its columns are known beforehand."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from playhead.auto.survey import known
from playhead.auto.survey.findings import ALL, Survey, profiles_of
from playhead.auto.survey.profile import Profile, is_called, named
from playhead.auto.survey.timing import PLAIN_NAMES
from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import SECOND
from playhead.data.ids import spell_rows
from playhead.data.joins import Side
from playhead.data.settings import Join
from playhead.data.tables import Table, loose

VERSION_WORDS = "as|effective|from|modified|snapshot|start|updated|valid|version"
NEARLY_ALL = 0.9


def add_side_tables(found: Survey, sides: Sequence[Any], tables: list[Table]) -> None:
    """`sides` are the tables' sources, or a config's joins of them."""
    found.side_tables = tables
    judge = known.Hindsight(found)
    for number, (side, table) in enumerate(zip(sides, tables, strict=True)):
        keys = _possible_keys(found)
        profiles = profiles_of(table, found.choices.decimal)
        join = side if isinstance(side, Join) else _propose(found, side, table, keys, profiles)
        if not join.by.keys() <= keys.keys() or (join.as_of and found.times is None):
            continue  # a config's join on derived columns
        join = _with_own_name(join, number, [earlier for earlier, _ in found.joins])
        columns = [keys[name].values.labels.take(keys[name].codes) for name in join.by]
        link = Side(join, number, table).link(columns, found.times if join.as_of else None)
        found.joins.append((join, _reason(found, join, table, link)))
        _sort_columns(found, judge, Side(join, number, table), profiles, link)


def _possible_keys(found: Survey) -> dict[str, Profile]:
    """The user and the item first, then the known columns, then the row's id and the outcomes."""
    names = [*found.roles.get("user", []), found.roles.get("item")]
    keys = [found.profiles[name] for name in names if name]
    keys += [column.profile for column in found.columns]
    others = [found.roles.get("id"), *found.held_back, *found.left_out]
    keys += [
        found.profiles[name]
        for name in others
        if name in found.profiles and found.profiles[name].kind == "id"
    ]
    return {profile.name: profile for profile in keys}


def _propose(
    found: Survey, source: Any, table: Table, keys: dict[str, Profile], profiles: dict[str, Profile]
) -> Join:
    dates = [
        profile for profile in profiles.values() if profile.kind == "date" and profile.codes.all()
    ]
    date = max(dates, key=_dates_versions, default=None)
    by = (
        _same_names(keys, table, date)
        or _named_after_table(keys, source, table)
        or _same_values(keys, profiles, date)
    )
    if table.lines and re.fullmatch(r"-?[\d.]+", first := next(iter(by.values()), table.names[0])):
        raise InputError(
            f"{table.source}: its first line looks like a row, with {first} as a name. Give the file a header, or "
            "add it to data.joins by hand, with `columns` and `by`."
        )
    if not by:
        raise InputError(
            f"{table.source} shares no id with {found.train.source}. Add it to data.joins by hand, with `by`."
        )
    join = Join(file=source, by=by)
    if date is None:
        return join
    own_keys = spell_rows([table.cells(name).values for name in by.values()])[0]
    versions = len(np.unique(own_keys.astype(np.int64) * len(date.values) + date.codes))
    has_versions = versions > 1.02 * len(np.unique(own_keys))
    if found.times is None:
        if has_versions:
            raise InputError(
                f"{table.source} has several dated rows for a key, and the log has no times to choose among them by. "
                "Name the log's time with --time, or keep one row for each key."
            )
        return join
    link = Side(join, 0, table).link(
        [keys[name].values.labels.take(keys[name].codes) for name in by]
    )
    matched = link < len(table)
    is_later = date.numbers[date.codes[link[matched]]] > found.times[matched] / SECOND
    if has_versions or (_dates_versions(date) and is_later.sum() > 0.05 * matched.sum()):
        return Join(file=source, by=by, as_of=date.name)
    return join


def _dates_versions(date: Profile) -> bool:
    """Whether its name says when its row became true, rather than when something was born or released."""
    is_end = named(date.name, "to|until|end")
    return not is_end and (is_called(date.name, PLAIN_NAMES) or named(date.name, VERSION_WORDS))


def _same_names(keys: dict[str, Profile], table: Table, date: Profile | None) -> dict[str, str]:
    """The fewest columns that both tables have, and that tell the side table's rows apart, if need be with its date."""
    shared = [
        (name, own) for name in keys if (own := table.find(name)) and keys[name].kind != "tags"
    ]
    shared = [(name, own) for name, own in shared if loose(name) != "id"][
        :8
    ]  # each table has an `id` of its own
    options = [dict(pairs) for size in (1, 2, 3) for pairs in itertools.combinations(shared, size)]
    for more in [[], *([[date.name]] if date else [])]:
        for by in options:
            distinct = len(
                spell_rows([table.cells(own).values for own in [*by.values(), *more]])[1]
            )
            if distinct > NEARLY_ALL * len(table) and (
                not more or all(keys[name].is_category for name in by)
            ):
                return by
    ids = [
        (name, own) for name, own in shared if keys[name].kind == "id" or loose(name).endswith("id")
    ]
    return dict(ids[: 2 if date else 1])


def _named_after_table(keys: dict[str, Profile], source: Any, table: Table) -> dict[str, str]:
    """As in most databases, where a `user_id` points at the `id` of the table `users`."""
    own = table.find("id")
    if own is None:
        return {}
    plural = loose(Join(file=source, by={own: own}).label(0))
    singulars = [
        plural,
        plural.removesuffix("s"),
        plural.removesuffix("es"),
        re.sub("ies$", "y", plural),
    ]
    return next(
        ({name: own} for name in keys if is_called(name, "|".join(map(re.escape, singulars)))), {}
    )


def _same_values(
    keys: dict[str, Profile], profiles: dict[str, Profile], date: Profile | None
) -> dict[str, str]:
    """The id of the log that has most values in common with a key of the side table."""

    def overlap(pair: tuple[Profile, Profile]) -> float:
        own, other = pair
        common = (other.values.lookup(own.values.labels) > 0).sum()
        return (
            common / (own.distinct + other.distinct - common + 1)
            if common > own.distinct / 3
            else 0.0
        )

    theirs = [
        p
        for p in profiles.values()
        if p.distinct > NEARLY_ALL * len(p.codes) or (date and p.kind == "id")
    ]
    ours = [profile for i, profile in enumerate(keys.values()) if profile.is_category or i < 2]
    best = max(itertools.product(ours, theirs), key=overlap, default=None)
    return {best[0].name: best[1].name} if best and overlap(best) else {}


def _with_own_name(join: Join, number: int, earlier: list[Join]) -> Join:
    """Frames have no stem, and `shop.user` and `shop.item` have the same."""
    taken = {other.label(i) for i, other in enumerate(earlier)}
    name = join.label(number)
    if name in taken and isinstance(join.file, Path):
        name = join.file.name.replace(".", "_")
    while name in taken:
        name = f"{name}_{number}"
    return join if name == join.label(number) else join.model_copy(update={"name": name})


def _reason(found: Survey, join: Join, table: Table, link: Array) -> str:
    share = np.mean(link < len(table))
    if join.as_of and not share:
        raise InputError(
            f"{table.source} is dated by {join.as_of}, and none of its rows comes before the row of the log that it "
            "belongs to. Joining it would leak the future, so leave out this --join."
        )
    dated = (
        f" Each gets the latest version from before its time, by {join.as_of}."
        if join.as_of
        else ""
    )
    return f"{share:.1%} of the log's rows find a match.{dated}"


def _sort_columns(
    found: Survey, judge: known.Hindsight, side: Side, profiles: dict[str, Profile], link: Array
) -> None:
    join = side.join
    about = _about(found, join)
    key = link
    if len(join.by) == 1 and not join.as_of and (name := next(iter(join.by))) in found.profiles:
        key = found.profiles[name].codes  # so that the keys which the table lacks stay apart
    elif not join.as_of:
        keys = _possible_keys(found)
        key = np.unique(
            np.column_stack([keys[name].codes for name in join.by]), axis=0, return_inverse=True
        )[1]
    totals = judge.totals_by(key)
    describes_event = found.roles.get("id") in join.by and not _covers_test_rows(found, side, link)
    for name, own in profiles.items():
        if name in join.by.values():
            continue
        tables = [found.train, *found.side_tables]
        is_shared = sum(loose(name) in map(loose, table.names) for table in tables) > 1
        profile = replace(
            own,
            name=f"{side.name}.{name}" if is_shared else name,
            codes=np.append(own.codes, 0)[link],
        )
        if own.counts_up and not found.choices.calls_known(profile.name):
            found.left_out[profile.name] = "they number the rows"
            continue
        if found.choices.calls_outcome(profile.name):
            reason = known.NAMED
        elif not found.held_back.keys().isdisjoint(join.by):
            reason = known.BY_OUTCOME
        elif (
            found.choices.calls_known(profile.name)
            or ALL in found.choices.known
            or own.kind == "constant"
        ):
            reason = None
        else:
            reason = (
                known.NOT_SHOWN if describes_event else judge.why_not_an_attribute(profile, totals)
            )
        if reason:
            found.held_back[profile.name] = reason
        else:
            known.require_readable(found, side.table, own)
            known.describe(found, profile, about, side.name, len(side.table))


def _covers_test_rows(found: Survey, side: Side, link: Array) -> bool:
    """Whether a table about single events has the test file's events too, which shows that it is filled beforehand."""
    if found.test is None or side.join.as_of or not all(map(found.in_test, side.join.by)):
        return False
    test_link = side.link([found.test.cells(name).values for name in side.join.by])
    return bool(np.mean(test_link < len(side.table)) > np.mean(link < len(side.table)) / 2)


def _about(found: Survey, join: Join) -> frozenset[str]:
    owners = {column.name: column.about for column in found.columns}
    owners |= dict.fromkeys(found.roles.get("user", []), frozenset(["user"]))
    owners[found.roles.get("item", "")] = frozenset(["item"])
    return frozenset().union(*(owners.get(name, ()) for name in join.by))
