"""Features that SQL makes of a query's known columns and its other features."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import ClassVar, override

import numpy as np
import pyarrow as pa
from pydantic import Field

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.data import derive
from playhead.data.log import Log
from playhead.data.settings import Data, Need
from playhead.features.generator import GENERATORS, Formula, Generator, portable


@GENERATORS.register
class Formulas(Generator):
    """SQL over the row's known columns, other features, and the formulas above it.

    A feature goes by its name in double quotes, such as `"count(user_id)"`. A generator with one
    feature also goes by its `name`, which then hides a column of that name. A result that is not a
    finite number, as after a division by zero, is missing.
    """

    kind: str = "formula"
    features: dict[str, str] = Field(min_length=1)
    """Each new feature's name, with its SQL."""

    splits_by_key: ClassVar[bool] = True
    example: ClassVar[dict[str, object]] = {"features": {"minutes": "duration / 60"}}

    @override
    def minds_ties(self, log: Log) -> bool:
        return False

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        # The plan drops the names that are those of features.
        for name in self.features:
            for column in self._inputs(name):
                if column != data.time:
                    yield Need(column, "plain", f"features.{name}")

    @override
    def formulas(self, is_feature: Callable[[str], bool]) -> Iterator[Formula]:
        for name in self.features:
            inputs = tuple(filter(is_feature, self._inputs(name)))
            yield Formula(portable(name), inputs, partial(self._compute, name))

    def _inputs(self, name: str) -> tuple[str, ...]:
        return derive.inputs_of(derive.FORMULA + name, self.features[name])

    def _compute(self, name: str, log: Log, rows: Array, features: Mapping[str, Array]) -> Array:
        inputs = [
            _numbers(features[column]) if column in features else _column(log, column, rows)
            for column in self._inputs(name)
        ]
        result = derive.evaluate(derive.FORMULA + name, self.features[name], inputs, len(rows))
        try:
            values = result.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowException:
            problem = f"it gives {result.type}, and a feature must be a number, or true or false"
            raise InputError(f"{derive.FORMULA}{name}: {problem}.") from None
        return np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)


def _numbers(values: Array) -> pa.Array:
    return pa.array(values.astype(np.float64), from_pandas=True)  # a blank becomes NULL


def _column(log: Log, name: str, rows: Array) -> pa.Array:
    """Return a column as SQL should see it: as numbers, texts or times."""
    if name == log.data.time:
        return pa.array(log.when[rows] // 1000, pa.timestamp("us"))
    values = log.column(name, "plain").at(rows)
    role = log.facts.role(name, "plain")
    if role == "id":
        codes, places = np.unique(values, return_inverse=True)
        return pa.array(log.vocabularies[name].texts(codes), pa.string()).take(places)
    if role == "date":
        return (
            _numbers(np.round(values * 1e6)).cast(pa.int64(), safe=False).cast(pa.timestamp("us"))
        )
    return _numbers(values)
