"""A config's generators taken together: who provides what, and which columns they need."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Self

from playhead.base.errors import InputError, nearest
from playhead.data.log import Log
from playhead.data.settings import Data, Need
from playhead.features.further import Latest
from playhead.features.generator import Filtered, Generator, portable
from playhead.history.clocks import Clock, Time


class Plan:
    """Generators that have been checked against the roles, the clock and each other."""

    def __init__(
        self, generators: Mapping[str, Generator], data: Data, clock: Clock, seed: int = 0
    ) -> None:
        """`generators` are given by their paths in the config."""
        self.generators = dict(generators)
        self.data = data
        self.seed = seed
        self.providers: dict[str, Generator] = {}
        """By name, the generator behind each key or value that is not a column."""
        self._roles: dict[str, str] = {}
        for path, generator in generators.items():
            if generator.needs_cutoffs and data.has_target:
                raise InputError(f"{path}: {generator.kind} is for forecasts alone.")
        for path, generator in self.of_main_log.items():
            self._enrol(path, generator, clock)
        self._require_logs()
        self.further = {name: self._plan_of(name) for name in data.logs}
        """For each further log, the plan of the statistics over it, under the same paths."""

    def _enrol(self, path: str, generator: Generator, clock: Clock) -> None:
        try:
            generator.check(self.data, clock)
        except InputError as error:
            raise InputError(f"{path}: {generator.kind} {error}") from None
        if generator.reads_target and not self.data.has_target:
            problem = f"{generator.kind} reads the target, and its log has none"
            raise InputError(f"{path}: {problem}. Name a column in `of`.")
        for offer in generator.provides():
            if offer.column in self.providers:
                problem = f"two generators provide {offer.column}"
                raise InputError(f"{path}.name: {problem}. Give each its own name.")
            self.providers[offer.column] = generator
            self._roles[offer.column] = offer.role

    def _require_logs(self) -> None:
        logs = self.data.logs
        for path, generator in self.generators.items():
            if not isinstance(generator, Filtered | Latest) or generator.log is None:
                continue
            if generator.log not in logs:
                problem = f"data.logs has no log called {generator.log!r}"
                raise InputError(f"{path}.log: {problem}. {nearest(generator.log, logs)}")
            if generator.further_log and type(generator).fit is not Generator.fit:
                raise InputError(f"{path}.log: {generator.kind} is fitted on the main log alone.")
            is_by_user = isinstance(generator, Latest) and not generator.by
            if is_by_user and logs[generator.log].user == ():
                raise InputError(f"{path}.by: {generator.log} has no users. Name a column.")

    def _plan_of(self, log: str) -> Plan:
        generators = {
            path: generator.model_copy(update={"log": None})
            for path, generator in self.generators.items()
            if generator.further_log == log
        }
        aliases = {latest.key_name: latest.of for latest in self._latest.values()}
        return Plan(generators, self.data.of_log(log, aliases), Time(), self.seed)

    @property
    def of_main_log(self) -> dict[str, Generator]:
        """The generators that do not follow a further log, by their paths."""
        return {path: own for path, own in self.generators.items() if not own.further_log}

    @property
    def _latest(self) -> dict[str, Latest]:
        return {path: own for path, own in self.generators.items() if isinstance(own, Latest)}

    def needs_of(self, log: str) -> list[Need]:
        """Return the columns to read of a further log."""
        needs = self.further[log].needs()
        for path, latest in self._latest.items():
            if latest.log == log:
                own = latest.needs_of_its_log(self.data)
                needs += [need._replace(path=f"{path}.{need.path}") for need in own]
        return needs

    def keys_in(self, log: str) -> list[str]:
        """Return the columns that a query and a further log's events are matched by."""
        plan = self.further[log]
        keys = [need.column for need in plan.needs() if need.own_row]
        if plan.data.has_users:
            keys += [*plan.data.user, plan.data.user_column]
        return list(dict.fromkeys(keys))

    def keeps_states_by(self, log: str) -> bool:
        """Return whether a statistic of the main log has a key that comes from a further log."""
        keys = {latest.key_name for latest in self._latest.values() if latest.log == log}
        return any(
            keys.intersection(self._inputs(generator)) for generator in self.of_main_log.values()
        )

    @property
    def learners(self) -> dict[str, Generator]:
        """The generators that have a `fit` of their own, by their paths."""
        return {
            path: generator
            for path, generator in self.of_main_log.items()
            if type(generator).fit is not Generator.fit
        }

    @cached_property
    def _with_formulas(self) -> list[Generator]:
        return [
            generator for generator in self.generators.values() if any(generator.formulas(bool))
        ]

    def path_of(self, generator: Generator) -> str:
        """Return a generator's path in the config."""
        return next(path for path, other in self.generators.items() if other is generator)

    def needs(self) -> list[Need]:
        """Return the columns to read of the main log."""
        needs = []
        for path, generator in self.generators.items():
            for need in generator.needs(self.data):
                need = need._replace(path=f"{path}.{need.path}")
                if generator.further_log and not need.own_row:
                    continue
                if generator in self._with_formulas and self.is_feature(need.column):
                    continue
                if need.column not in self.providers:
                    needs.append(need)
                elif not self._may_use(generator, need):
                    problem = f"{generator.kind} cannot use {need.column} here"
                    raise InputError(f"{need.path}: {problem}. Name a column.")
        return needs

    def is_feature(self, name: str) -> bool:
        """Return whether a name in a formula means a feature, and not a column."""
        for generator in self.generators.values():
            if name == generator.name or name.startswith(f"{generator.label}."):
                return True
            if any(name == formula.name for formula in generator.formulas(bool)):
                return True
        # Other features are called like `count(user+item; last 7d)`, after the columns they read.
        match = re.fullmatch(r"[\w.]+\((?P<column>[^+;]+).*\)( #\d+)?", name)
        others = [other for other in self.generators.values() if other not in self._with_formulas]
        columns = {portable(column) for other in others for column in self._inputs(other)}
        return bool(match and match["column"] in columns)

    def minds_ties(self, log: Log) -> bool:
        """Whether the order in which rows of one time fold in could change any feature."""
        return any(generator.minds_ties(log) for generator in self.of_main_log.values())

    def on_snapshot(self, names: Iterable[str]) -> bool:
        """Whether any of these keys or values comes, however indirectly, from the snapshot."""
        for name in names:
            provider = self.providers.get(name)
            if provider is None:
                continue
            if provider.on_snapshot or self.on_snapshot(self._inputs(provider)):
                return True
        return False

    def same_as(self, other: Self) -> dict[str, str]:
        """Map each generator that has the features of one in another plan to that one's path."""
        others = {other._recipe(generator): path for path, generator in other.generators.items()}
        recipes = {
            path: self._recipe(generator)
            for path, generator in self.generators.items()
            if generator not in self._with_formulas  # their inputs may have changed
        }
        return {path: others[recipe] for path, recipe in recipes.items() if recipe in others}

    def _recipe(self, generator: Generator) -> str:
        """Spell out all that decides a generator's features: its settings, and its inputs'."""
        inputs = self._inputs(generator)
        sources = [self.providers[name] for name in inputs if name in self.providers]
        if generator.learns_from_features:
            sources = [other for other in self.generators.values() if not other.on_snapshot]
        derived = [self.data.derive.get(name) for name in inputs]
        return repr((generator, self.seed, derived, [self._recipe(source) for source in sources]))

    def _inputs(self, generator: Generator) -> list[str]:
        return [need.column for need in generator.needs(self.data)]

    def _may_use(self, generator: Generator, need: Need) -> bool:
        """Whether a generator may read a key or a value that another one provides."""
        if generator.further_log:  # its events must have the key too
            return isinstance(self.providers[need.column], Latest)
        role = self._roles[need.column]
        if role != need.role or (role == "number" and need.own_row):
            return False
        # Keys are made of columns, and values of columns and keys, so none can depend on itself.
        if any(offer.role == "id" or role == "number" for offer in generator.provides()):
            return False
        # A sparse encoding has no way to be blank for the snapshot's own rows.
        is_sparse = type(generator).blocks is not Generator.blocks
        return not (is_sparse and self.on_snapshot([need.column]))
