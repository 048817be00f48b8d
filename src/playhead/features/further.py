"""Asking a further log about the main log's rows.

Each further log has a history and an engine of its own, on the plain time clock. So its events are
swept, kept and saved as the main log's are. The two logs number their ids apart, and a query's keys
are translated by their text.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, override

import numpy as np

from playhead.base.arrays import Array, gather
from playhead.data.further import translated
from playhead.data.ids import Ids, Vocabulary
from playhead.data.log import Log
from playhead.data.settings import Data, Need
from playhead.features.context import FeatureContext
from playhead.features.generator import GENERATORS, Generator


@GENERATORS.register
class Latest(Generator):
    """A key for other generators: the latest value of a further log's column, such as a driver's
    present team. It is called `latest.COLUMN`, and has no feature of its own.

    A row gets the last value that is not blank, from strictly before its time. In a statistic over
    a further log, that log's events count under their own value of the column.
    """

    kind: str = "latest"
    log: str
    """One of `data.logs`."""
    of: str
    """The column of that log."""
    by: str | None = None
    """A column that both logs have. The user by default."""

    splits_by_key: ClassVar[bool] = True

    @property
    def key_name(self) -> str:
        """What other generators call the key."""
        return f"{self.label}.{self.of}"

    @override
    def minds_ties(self, log: Log) -> bool:
        return False

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        if self.by:
            yield Need(self.by, "id", "by")

    def needs_of_its_log(self, data: Data) -> list[Need]:
        """Return the columns that it reads in the further log."""
        return [*self.needs(data), Need(self.of, "id", "of")]

    @override
    def provides(self) -> Iterator[Need]:
        yield Need(self.key_name, "id")

    @override
    def key(self, context: FeatureContext, name: str) -> Ids:
        further = context.further[self.log]
        by = self.by or context.log.data.user_column
        vocabularies = further.schema.vocabularies
        keys = translated(context.ids(by).codes, context.log.vocabularies[by], vocabularies[by])
        codes = further.latest_values(by, self.of).before(keys, context.log.when)
        return Ids(codes, len(vocabularies[self.of]))


def further_features(context: FeatureContext, log: str, keys: list[str], rows: Array) -> Array:
    """Return a further log's statistics, whose keys are these columns, for rows of a timeline."""
    further = context.further[log]
    schema = further.schema
    arrays = {
        name: np.full(len(rows), np.nan if values.dtype.kind == "f" else 0, values.dtype)
        for name, values in schema.arrays.items()
    }
    arrays["time"] = gather(context.log.when, rows)
    for name in keys:
        codes = gather(context.ids(name).codes, rows)
        source = _vocabulary(context, name)
        arrays[f"id:{name}"] = translated(codes, source, schema.vocabularies[name])
    return further.features(replace(schema, arrays=arrays)).dense


def _vocabulary(context: FeatureContext, key: str) -> Vocabulary:
    provider = context.plan.providers.get(key)
    if isinstance(provider, Latest):
        return context.further[provider.log].schema.vocabularies[provider.of]
    return context.log.vocabularies[key]
