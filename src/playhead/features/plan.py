"""A config's generators taken together: who provides what, and which columns they need of the files."""

from collections.abc import Iterable, Mapping

from playhead.base.errors import InputError
from playhead.data.log import Log
from playhead.data.settings import Data, Need
from playhead.features.generator import Generator
from playhead.history.clocks import Clock


class Plan:
    def __init__(
        self, generators: Mapping[str, Generator], data: Data, clock: Clock, seed: int = 0
    ) -> None:
        """`generators` are given by their paths in the config."""
        self.generators = dict(generators)
        self.data = data
        self.seed = seed
        self.providers: dict[str, Generator] = {}
        self._roles: dict[str, str] = {}
        for path, generator in generators.items():
            try:
                generator.check(data, clock)
            except InputError as error:
                raise InputError(f"{path}: {generator.kind} {error}") from None
            for offer in generator.provides():
                if offer.column in self.providers:
                    raise InputError(
                        f"{path}.name: two generators provide {offer.column}. Give each its own name."
                    )
                self.providers[offer.column] = generator
                self._roles[offer.column] = offer.role

    @property
    def learners(self) -> list[Generator]:
        """The generators that have something to fit."""
        return [
            generator
            for generator in self.generators.values()
            if type(generator).fit is not Generator.fit
        ]

    def needs(self) -> list[Need]:
        """The columns to read."""
        needs = []
        for path, generator in self.generators.items():
            for need in generator.needs(self.data):
                need = need._replace(path=f"{path}.{need.path}")
                if need.column not in self.providers:
                    needs.append(need)
                elif not self._may_use(generator, need):
                    raise InputError(
                        f"{need.path}: {generator.kind} cannot use {need.column} here. Name a column."
                    )
        return needs

    def minds_ties(self, log: Log) -> bool:
        return any(generator.minds_ties(log) for generator in self.generators.values())

    def on_snapshot(self, names: Iterable[str]) -> bool:
        """Whether any of these keys or values comes, however indirectly, from the snapshot."""
        providers = [self.providers[name] for name in names if name in self.providers]
        return any(
            p.on_snapshot or self.on_snapshot(need.column for need in p.needs(self.data))
            for p in providers
        )

    def _may_use(self, generator: Generator, need: Need) -> bool:
        role = self._roles[need.column]
        if role != need.role or (role == "number" and need.own_row):
            return False
        if any(offer.role == "id" or role == "number" for offer in generator.provides()):
            return False  # keys are made of columns, and values of columns and keys, so none can depend on itself
        return not (
            type(generator).blocks is not Generator.blocks and self.on_snapshot([need.column])
        )
