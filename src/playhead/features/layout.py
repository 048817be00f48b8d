"""Which features a plan has, what they are called, and which of them are computed together."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from playhead.base.errors import InputError, nearest
from playhead.features.context import FeatureContext
from playhead.features.generator import MOST_FEATURES, Formula, Part
from playhead.features.plan import Plan
from playhead.features.table import Feature


class PlacedPart(NamedTuple):
    """A part of a generator, with its place among all the dense features."""

    part: Part
    generator: str
    """The generator's path in the config."""
    start: int
    """The number of its first feature."""
    on_snapshot: bool
    """Whether it rests on the snapshot, so that the snapshot's own rows must not get it."""
    filter_column: str | None


class PlacedFormula(NamedTuple):
    """A formula, with its own place and those of its inputs among the dense features."""

    formula: Formula
    line: int
    input_lines: dict[str, int]


class PlacedLog(NamedTuple):
    """A further log, with the places of its statistics among the dense features."""

    name: str
    keys: list[str]
    """The columns that a query and its events are matched by."""
    lines: list[int]


KeyGroup = list[PlacedPart]
"""Parts with the same key. One thread computes them, so that the key is numbered once."""


@dataclass(frozen=True)
class FeatureLayout:
    """The dense features, and the parts and formulas that fill them."""

    columns: list[Feature]
    groups: list[KeyGroup]
    """The largest comes first, so that the threads finish together."""
    further: list[PlacedLog]
    formulas: list[PlacedFormula]
    """They come last, in this order."""

    @classmethod
    def of(
        cls, plan: Plan, context: FeatureContext, only: Callable[[Part], bool] | None = None
    ) -> Self:
        """Lay out all the plan's features.

        A generator that learns from other features picks their parts with `only`. It gets no
        formula, nothing from a further log, and no part that rests on the snapshot.
        """
        distinct = DistinctNames()
        columns: list[Feature] = []
        groups: dict[object, KeyGroup] = {}
        for path, generator in plan.generators.items():
            if only and (generator.on_snapshot or generator.further_log):
                continue
            for part in generator.parts(context):
                on_snapshot = generator.on_snapshot or plan.on_snapshot([*part.key, *part.uses])
                if only and (on_snapshot or not only(part)):
                    continue
                placed = PlacedPart(part, path, len(columns), on_snapshot, generator.filter_column)
                group = frozenset(part.key) or len(columns)  # a part with no key stands alone
                if not generator.further_log:
                    groups.setdefault(group, []).append(placed)
                columns += [Feature(distinct(name), path, part.key) for name in part.names]
                if len(columns) > MOST_FEATURES:
                    problem = f"with it there are over {MOST_FEATURES:,} features, the limit"
                    raise InputError(f"{path}: {problem}. Declare fewer.")

        formulas = []
        for path, generator in plan.generators.items():
            for formula in () if only else generator.formulas(plan.is_feature):
                lines = {name: _line_of(name, columns, plan, path) for name in formula.inputs}
                formulas.append(PlacedFormula(formula, len(columns), lines))
                columns.append(Feature(distinct(formula.name), path))
        by_cost = sorted(groups.values(), key=_cost, reverse=True)
        return cls(columns, by_cost, list(_placed_logs(plan, columns)), formulas)


def _placed_logs(plan: Plan, columns: list[Feature]) -> Iterator[PlacedLog]:
    for name, own in plan.further.items():
        if lines := [i for i, column in enumerate(columns) if column.generator in own.generators]:
            yield PlacedLog(name, plan.keys_in(name), lines)


def _line_of(name: str, columns: list[Feature], plan: Plan, path: str) -> int:
    """Return the place of the feature that a name in the formula at `path` means."""
    names = [column.name for column in columns]
    if name in names:
        return names.index(name)
    lines = [
        i for i, column in enumerate(columns) if plan.generators[column.generator].name == name
    ]
    if len(lines) == 1:
        return lines[0]
    if lines:
        problem = f'{name} has {len(lines)} features. Name one, such as "{names[lines[0]]}".'
    else:
        problem = f"no feature, and no formula above it, is called {name!r}. {nearest(name, names)}"
    raise InputError(f"{path}.features: {problem}")


class DistinctNames(Counter[str]):
    """Keeps features' names apart."""

    def __call__(self, name: str) -> str:
        """The second feature of a name, say a mean with another alpha, gets ` #2`."""
        self[name] += 1
        return name if self[name] == 1 else self(f"{name} #{self[name]}")


def _cost(group: KeyGroup) -> int:
    return sum(len(placed.part.names) + len(placed.part.key) for placed in group)
