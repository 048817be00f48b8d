"""Which features a plan has, what they are called, and which of them are computed together."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

from playhead.base.errors import InputError
from playhead.features.context import FeatureContext
from playhead.features.generator import MOST_FEATURES, Part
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


KeyGroup = list[PlacedPart]
"""Parts with the same key. One thread computes them, so that the key is numbered once."""


@dataclass(frozen=True)
class FeatureLayout:
    """The dense features, and the parts that fill them."""

    columns: list[Feature]
    groups: list[KeyGroup]
    """The largest comes first, so that the threads finish together."""

    @classmethod
    def of(
        cls, plan: Plan, context: FeatureContext, only: Callable[[Part], bool] | None = None
    ) -> Self:
        """Lay out all the plan's parts.

        A generator that learns from other features picks their parts with `only`. It gets none
        that rests on the snapshot.
        """
        distinct = DistinctNames()
        columns: list[Feature] = []
        groups: dict[object, KeyGroup] = {}
        for path, generator in plan.generators.items():
            if only and generator.on_snapshot:
                continue
            for part in generator.parts(context):
                on_snapshot = generator.on_snapshot or plan.on_snapshot([*part.key, *part.uses])
                if only and (on_snapshot or not only(part)):
                    continue
                group = frozenset(part.key) or len(columns)  # a part with no key stands alone
                groups.setdefault(group, []).append(
                    PlacedPart(part, path, len(columns), on_snapshot)
                )
                columns += [Feature(distinct(name), path, part.key) for name in part.names]
                if len(columns) > MOST_FEATURES:
                    problem = f"with it there are over {MOST_FEATURES:,} features, the limit"
                    raise InputError(f"{path}: {problem}. Declare fewer.")
        return cls(columns, sorted(groups.values(), key=_cost, reverse=True))


class DistinctNames(Counter[str]):
    """Keeps features' names apart."""

    def __call__(self, name: str) -> str:
        """The second feature of a name, say a mean with another alpha, gets ` #2`."""
        self[name] += 1
        return name if self[name] == 1 else self(f"{name} #{self[name]}")


def _cost(group: KeyGroup) -> int:
    return sum(len(placed.part.names) + len(placed.part.key) for placed in group)
