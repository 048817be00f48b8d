"""A look at a user's files: which column plays which role, and how the side tables join."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import as_list
from playhead.base.work import in_parallel
from playhead.data.ids import spell_rows
from playhead.data.joins import Side
from playhead.data.numbers import find_classes, to_labels
from playhead.data.profile import Profile, determines, named
from playhead.data.settings import Data, Join
from playhead.data.sources import read_table
from playhead.data.tables import Table, loose
from playhead.data.times import find_format, to_time

USER_WORDS = "user|userid|uid|account|buyer|client|customer|learner|listener|member|person|player|reader|reviewer"
USER_WORDS += "|borrower|guest|patient|patron|shopper|student|subscriber|viewer|visitor"
ITEM_WORDS = (
    "item|itemid|ad|article|book|content|exercise|film|media|movie|problem|product|question|sku|song|track|video"
)
ROW_WORDS = "id|uuid|row|index|key|no|number|ref|reference"
GIVEAWAY = 0.4
"""A row's own column that explains this share of the target's variance is taken for an outcome."""


@dataclass(frozen=True)
class Described:
    """A column that can feed features."""

    profile: Profile
    """With a code for each row of the log."""
    about: frozenset[str]
    """Of `user` and `item`, those that it describes. Neither, if it describes the event."""
    table: str = ""

    @property
    def name(self) -> str:
        return self.profile.name


@dataclass
class Survey:
    train: Table
    test: Table | None
    roles: dict[str, Any] = field(default_factory=dict)
    """The `data` section, without its files."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For the roles that were found, not given."""
    formats: dict[str, str] = field(default_factory=dict)
    joins: list[tuple[Join, str]] = field(default_factory=list)
    columns: list[Described] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        return _profiles(self.train)

    @cached_property
    def user_codes(self) -> Array:
        first, *others = names = self.roles["user"]
        return spell_rows([self.train.cells(n).values for n in names])[0] if others else self.profiles[first].codes

    @cached_property
    def labels(self) -> Array:
        return to_labels(self.train.cells(self.roles["target"]), self.classes)

    @cached_property
    def classes(self) -> list[str] | None:
        return find_classes(self.train.cells(self.roles["target"]), None, self.roles.get("positive"), None)

    @property
    def outcomes(self) -> list[Profile]:
        """Those that statistics can be of."""
        return [p for name in self.roles.get("outcomes", []) if (p := self.profiles[name]).kind == "number"]

    @property
    def free(self) -> list[Profile]:
        """The log's columns that have no role yet."""
        taken = {name for role, names in self.roles.items() if role != "positive" for name in np.atleast_1d(names)}
        return [profile for name, profile in self.profiles.items() if name not in taken]

    def assign(self, role: str, value: Any, reason: str) -> None:
        self.roles[role], self.reasons[role] = value, reason


def survey(
    train: Any, test: Any, sides: Sequence[Any], given: dict[str, Any], time_format: str | None = None
) -> Survey:
    """`given` has the target, and any of user (a list), item and time."""
    found = Survey(read_table(train), None if test is None else read_table(test))
    if not len(found.train):
        raise InputError(f"{found.train.source} has a header but no rows: it is empty.")
    _take(found, given)
    for find in (_find_positive, _find_id, _find_missing_outcomes, _find_user, _find_item, _find_time):
        find(found)
    if time := found.roles.get("time"):
        found.formats = {time: time_format} if time_format else {}
        try:
            to_time(cells := found.train.cells(time), time_format or find_format(cells))
        except InputError as error:
            raise InputError(f"{error} For init, that is --time-format; or name another column with --time.") from None
    _describe_all(found, [None] * len(sides), sides)
    return found


def survey_of(data: Data) -> Survey:
    """For a config, whose roles and joins stand."""
    train, test = (None if file is None else read_table(file, headers=data.headers) for file in (data.train, data.test))
    assert train is not None
    found, outcomes = Survey(train, test), [name for name in data.outcomes if train.find(name)]
    _take(found, {"target": data.target, "user": data.user, "item": data.item, "time": data.time, "outcomes": outcomes})
    found.roles |= {role: value for role in ("positive", "id", "weight") if (value := getattr(data, role))}
    if test is not None:
        found.profiles = {name: p for name, p in found.profiles.items() if test.find(name) or p not in found.free}
    sides = [read_table(join.file, headers=[join.columns] if join.columns else []) for join in data.joins]
    _describe_all(found, data.joins, sides)
    return found


def _take(found: Survey, given: dict[str, Any]) -> None:
    for role, names in given.items():
        if names:
            spelt = [found.train.find(found.train.cells(name, role).name) for name in as_list(names)]
            found.roles[role] = spelt if role in ("user", "outcomes") else spelt[0]


def _describe_all(found: Survey, joins: Sequence[Join | None], sides: Sequence[Any]) -> None:
    for profile in found.free:
        _describe(found, profile, _about(found, profile.codes))
    _find_giveaways(found)
    tables = [read_table(source, what=f"the frame of join {number}") for number, source in enumerate(sides)]
    for number, (join, source) in enumerate(zip(joins, sides, strict=True)):
        _join(found, join, source, number, tables)


def _profiles(table: Table) -> dict[str, Profile]:
    names = [name for name in table.arrow.column_names if name]
    return dict(zip(names, in_parallel(lambda name: Profile.of(table.cells(name)), names), strict=True))


def _find_positive(found: Survey) -> None:
    target = found.profiles[found.roles["target"]]
    if target.is_text and target.distinct == 2:
        rarer = target.values.names(np.bincount(target.codes)[1:].argmin(0, keepdims=True) + 1)[0]
        found.assign("positive", rarer, "The rarer of the target's two values is the one to predict.")


def _find_id(found: Survey) -> None:
    test, options = found.test, []
    for name in test.arrow.column_names if test and len(test) else ():
        assert test
        cells, own = test.cells(name), found.train.find(name)
        if len(pc.unique(cells.values)) == len(test) and (own is None or named(name, ROW_WORDS)):
            options += [name] if own is None or own in {p.name for p in found.free if p.is_unique} else []
    if options:
        best = max(options, key=lambda name: named(name, "id"))
        found.assign("id", found.train.find(best) or best, "It tells the test rows apart, and heads the predictions.")


def _find_missing_outcomes(found: Survey) -> None:
    if found.test is not None and (names := [p.name for p in found.free if found.test.find(p.name) is None]):
        found.assign("outcomes", names, "The test file lacks these, so they count as known only after the event.")


def _find_user(found: Survey) -> None:
    if "user" not in found.roles:
        options = [p for p in found.free if named(p.name, USER_WORDS) and p.is_whole]
        if not options:
            names = ", ".join(profile.name for profile in found.free)
            raise InputError(f"No column of {found.train.source} is named like a user. Pass --user, one of: {names}.")
        user = max(
            options, key=lambda p: (_is_called(p, "user"), _is_called(p, USER_WORDS), p.kind == "id", p.distinct)
        )
        found.assign("user", [user.name], f"Named like a user; {user.distinct:,} of them.")


def _find_item(found: Survey) -> None:
    def is_shared(profile: Profile) -> bool:
        return not (determines(profile.codes, found.user_codes) or determines(found.user_codes, profile.codes))

    if "item" not in found.roles:
        options = [p for p in found.free if p.kind == "id" and p.distinct > 10 and not p.is_unique]
        options += [p for p in found.free if p.is_whole and p.distinct > 1 and _is_called(p, ITEM_WORDS)]
        if options := list(filter(is_shared, options)):
            item = max(options, key=lambda p: (_is_called(p, ITEM_WORDS), named(p.name, ITEM_WORDS), p.distinct))
            found.assign("item", item.name, f"The finest id that users share; {item.distinct:,} of them.")


def _is_called(profile: Profile, words: str) -> bool:
    """Whether its name is one of the words, or one of them and `id`."""
    return bool(re.fullmatch(f"({words})_?(id|key|name|no|number|code)?", loose(profile.name)))


def _find_time(found: Survey) -> None:
    """Of the fine dates that belong to the event, the first: any later one may be its end."""
    if "time" not in found.roles:
        own = [p for p in found.free if not _about(found, p.codes) and (p.codes > 0).mean() > 0.98]
        options = [p for p in own if p.kind == "date"]
        options = options or [
            p for p in own if _is_called(p, "time|timestamp|ts|date|datetime|day") and p.distinct > 30
        ]
        if options:
            finest = max(profile.distinct for profile in options)
            fine = [profile for profile in options if profile.distinct >= finest / 2]
            time = min(
                fine, key=lambda p: (not _is_called(p, "time|timestamp|ts"), np.nan_to_num(p.numbers)[p.codes].mean())
            )
            found.assign("time", time.name, "The finest date that belongs to the event, not to its user or item.")


def _about(found: Survey, codes: Array) -> frozenset[str]:
    owners = {"user": found.user_codes} | ({"item": found.profiles[i].codes} if (i := found.roles.get("item")) else {})
    return frozenset([role for role, owner in owners.items() if determines(owner, codes)][-1:])


def _describe(found: Survey, profile: Profile, about: frozenset[str], table: str = "", rows: int = 0) -> None:
    if profile.kind == "constant" or (profile.codes == profile.codes[0]).all():
        found.left_out[profile.name] = "it has one value"
    elif profile.kind == "date" and np.isnan(profile.numbers).all():
        found.left_out[profile.name] = "its dates need a pattern in data.formats"
    elif profile.kind == "id" and profile.distinct > max(10, 0.8 * (rows or len(profile.codes))):
        found.left_out[profile.name] = "nearly every row has its own value"
    else:
        found.columns.append(Described(profile, about, table))


def _find_giveaways(found: Survey) -> None:
    """Unless an unlabelled test file shows what is known beforehand, look for columns that are too good to be so."""
    if found.test is not None and found.test.find(found.roles["target"]) is None:
        return
    own = [c.profile for c in found.columns if not c.about and not determines(c.profile.codes, found.user_codes)]
    told = {
        p.name: f"{p.name} alone explains {share:.0%} of its variance"
        for p in own
        if (share := _explained(p, found.labels)) > GIVEAWAY
    }
    if time := found.profiles.get(found.roles.get("time", "")):
        later = [
            p.name for p in own if p.kind == "date" and (p.numbers[p.codes] > time.numbers[time.codes]).mean() > 0.05
        ]
        told |= {name: f"{name} can lie after the event" for name in later}
    if told:
        reason = f"Left out of the features, since each gives the target away, or could: {'; '.join(told.values())}."
        found.assign(
            "outcomes", [*found.roles.get("outcomes", []), *told], f"{found.reasons.get('outcomes', '')} {reason}"
        )
        found.columns = [column for column in found.columns if column.name not in told]


def _explained(profile: Profile, labels: Array) -> float:
    """The share of the labels' variance that the other rows with the same value, or one close to it, explain."""
    known = ~np.isnan(labels)
    bins, labels = profile.codes[known], labels[known] - np.nanmean(labels, dtype=float)
    if profile.kind == "number" and profile.distinct > (count := min(64, len(bins) // 10 + 2)):
        numbers = profile.numbers[bins]
        bins = np.searchsorted(np.sort(numbers)[np.arange(1, count) * len(bins) // count], numbers, "right")
    others = (np.bincount(bins, labels)[bins] - labels) / np.bincount(bins)[bins]
    return float(1 - np.square(labels - others).sum() / np.square(labels).sum()) if labels.any() else 0.0


def _join(found: Survey, join: Join | None, source: Any, number: int, tables: list[Table]) -> None:
    table, profiles = tables[number], _profiles(tables[number])
    roles = [*found.roles["user"], *filter(None, [found.roles.get("item")])]
    known = {p.name: p for p in [*map(found.profiles.__getitem__, roles), *(c.profile for c in found.columns)]}
    if join and (join.as_of or not join.by.keys() <= known.keys()):
        return
    by = join.by if join else _same_names(known, table) or _same_values(known, profiles)
    if not by:
        raise InputError(
            f"{table.source} shares no id with {found.train.source}. Add it to data.joins by hand, with `by`."
        )
    side = Side(join or Join(file=source, by=by), number, table)
    link = side.link([known[name].values.labels.take(known[name].codes) for name in by])
    found.joins.append((side.join, f"{(link < len(table)).mean():.1%} of the log's rows find a match."))
    owners = {column.name: column.about for column in found.columns} | dict.fromkeys(
        found.roles["user"], frozenset(["user"])
    )
    about = frozenset().union(*(owners.get(name, {"item"}) for name in by))
    for name, profile in profiles.items():
        if name not in by.values():
            shared = sum(loose(name) in map(loose, other.names) for other in [found.train, *tables]) > 1
            joined = replace(
                profile, name=f"{side.name}.{name}" if shared else name, codes=np.append(profile.codes, 0)[link]
            )
            _describe(found, joined, about, side.name, len(table))


def _same_names(known: dict[str, Profile], table: Table) -> dict[str, str]:
    """The fewest columns that both tables have, and that tell the side table's rows apart."""
    shared = [(name, own) for name in known if (own := table.find(name)) and known[name].kind != "tags"][:8]
    for size in range(1, 4):
        for pairs in itertools.combinations(shared, size):
            if len(spell_rows([table.cells(own).values for _, own in pairs])[1]) > 0.9 * len(table):
                return dict(pairs)
    return dict(shared[:1]) if shared and known[shared[0][0]].kind == "id" else {}


def _same_values(known: dict[str, Profile], profiles: dict[str, Profile]) -> dict[str, str]:
    """The id of the log that has most values in common with a key of the side table."""

    def overlap(pair: tuple[Profile, Profile]) -> float:
        common = (pair[1].values.lookup(pair[0].values.labels) > 0).sum()
        return (common > pair[0].distinct / 3) * common / (pair[0].distinct + pair[1].distinct - common + 1)

    keys = [profile for profile in profiles.values() if profile.distinct > 0.9 * len(profile.codes)]
    ids = [profile for i, profile in enumerate(known.values()) if profile.is_category or i < 2]
    best = max(itertools.product(ids, keys), key=overlap, default=None)
    return {best[0].name: best[1].name} if best and overlap(best) else {}
