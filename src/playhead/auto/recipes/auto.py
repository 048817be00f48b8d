"""The default recipe: the statistics that pay on most logs, into a blend of unlike models."""

from typing import Any

import numpy as np

from playhead.auto.recipes.context import KeyLike, RecipeContext
from playhead.auto.survey.known import most_telling
from playhead.auto.survey.profile import Profile, named
from playhead.data.labels import LabelSummary

MOST_TRAINING_ROWS = 1_000_000
MOST_ROWS_FOR_GIBBS = 500_000
MOST_OUTCOMES = 6


def auto(k: RecipeContext) -> None:
    recipe = _Auto(k)
    recipe.describe_rows()
    recipe.describe_keys()
    recipe.describe_the_recent_past()
    recipe.describe_other_values()
    recipe.choose_models()


class _Auto:
    def __init__(self, k: RecipeContext) -> None:
        """A large log gets fewer keys."""
        self.k = k
        is_large = len(k.log) > 2 * MOST_TRAINING_ROWS
        numbers = [column for column in k.of_kind("number") if not column.profile.is_flag]
        sizes = [c.name for c in numbers if c.about == {"item"} and not c.profile.is_category][:1]
        said = [c.name for c in numbers if c.about == {"user", "item"}][:4]
        self.numbers = sizes + said
        self.groups = k.keys("item", most=3 if is_large else 8) + [
            f"buckets.{name}" for name in sizes
        ]
        self.contexts = k.keys(most=2 if is_large else 3)
        self.facts = [*k.keys("user", "item", most=100), *(f"buckets.{name}" for name in said)]
        self.traits: list[KeyLike] = [*k.keys("user", most=0 if is_large else 3)]
        self.kinds = k.keys("user", most=100, most_values=8)[:2]
        self.opinions = [
            c.name for c in numbers if c.about == {"user"} and not (is_large or k.clock.has_order)
        ][:24]
        if self.opinions:  # with no past to go by, who the user is says more
            kinds = [
                *self.kinds,
                *(f"quarters.{name}" for name in self.opinions if named(name, "age")),
            ]
            self.traits += [
                *(f"quarters.{name}" for name in self.opinions),
                *([i, who] for i in k.items for who in kinds),
            ]
        flags = [column.name for column in k.of_kind("number") if column.profile.is_flag]
        self.ticked = flags if len(flags) >= 20 else []
        self.shared: list[KeyLike] = [*k.items, *self.groups[:3], *self.contexts]
        self.shared += [[item, context] for item in k.items for context in self.contexts[:1]]
        again = k.items if k.has_repeats else []
        self.personal: list[KeyLike] = [
            k.user,
            *k.sessions[:1],
            *k.with_user([*again, *self.groups, *self.contexts]),
        ]
        self.close: list[KeyLike] = [k.user, *k.with_user([*self.groups[:1], *self.contexts[:1]])]
        self.again = k.with_user(again)
        self.anybody = [*self.shared, *self.groups[3:], *self.facts, *self.traits]
        self.is_skewed = k.survey.classes is None and LabelSummary.of(k.log.target).is_skewed
        self.residual = {"of": "anybody.residual"} if self.anybody else {}

    def describe_rows(self) -> None:
        k = self.k
        k.feature(
            "What a row says of itself.",
            "columns",
            names=[n for n in k.plain_columns() if n not in self.ticked],
        )
        k.feature(
            "Many 0/1 columns, as a set: each counts for more in a small one.",
            "tags",
            ticked=self.ticked,
            power=0.5,
        )
        k.feature(
            "Days since each date.", "age", names=[column.name for column in k.of_kind("date")]
        )
        k.feature("The hour and the weekday.", "calendar")
        k.feature(
            "Numbers in ranges, so that they can be keys.",
            "buckets",
            names=self.numbers,
            n=8,
            columns=False,
        )
        k.feature("", "buckets", name="quarters", names=self.opinions, n=4, columns=False)
        for column in k.of_kind("tags")[:2]:
            k.feature("The most frequent tags.", "tags", column=column.name, most=20)

    def describe_keys(self) -> None:
        k = self.k
        keys = [*self.shared, *self.personal]
        spread = self.close[: 3 if self.k.survey.classes is None else 1]
        k.feature("How often each key has been seen.", "count", keys=keys)
        k.feature("Its mean label.", "target_mean", keys=keys, alpha=5)
        k.feature("The range and the spread of the labels.", "spread", keys=[*spread, *k.items])
        reason = "What anybody would make of this row, as a sum of biases. Its residual is what is particular to the user."
        k.feature(reason, "additive", name="anybody", keys=self.anybody, alpha=20, biases=False)
        reason = (
            "The same with the user's own biases: a steady estimate, and one that is quick to move."
        )
        k.feature(
            reason,
            "additive",
            name="steady",
            keys=keys + self.facts,
            alpha=20,
            drift=0,
            biases=len(self.facts) < 10,
        )
        keys = [
            *k.items,
            *self.traits[:2],
            *([name, who] for name in [*k.items, *self.groups[:1]] for who in self.kinds),
        ]
        reason = "What that estimate misses for an item, or for a kind of user."
        k.feature(
            reason,
            "target_mean",
            name="misses",
            of="steady.residual",
            keys=keys if self.traits else [],
            alpha=30,
        )
        quick = {"drift": 0.01} if k.clock.has_order else {"alpha": 3, "drift": 0}
        k.feature(
            "",
            "additive",
            name="quick",
            keys=[*self.close, *self.shared, *self.facts],
            biases=False,
            **quick,
        )
        if self.residual:
            reason = "How much more than anybody the user likes things, and how sharply they tell good from bad."
            k.feature(
                reason,
                "target_mean",
                name="residual_means",
                **self.residual,
                keys=self.personal,
                alpha=2 if k.clock.has_order else 1,
            )
            k.feature(
                "",
                "spread",
                name="residual_spread",
                **self.residual,
                keys=spread[: 1 if k.clock.has_order else 3],
            )
            k.feature(
                "",
                "slope",
                keys=self.close[: 1 if k.clock.has_order else 2],
                against="anybody.estimate",
            )

    def describe_the_recent_past(self) -> None:
        k = self.k
        close = self.close
        k.feature("The last labels.", "last", keys=[*close, *self.again], n=2)
        k.feature(
            "Means that forget, fast and slowly.", "decayed_mean", keys=close, half_life=2, alpha=1
        )
        k.feature("", "decayed_mean", keys=k.items, half_life=40, alpha=5)
        for half_life in (3, 12):
            k.feature("", "decayed_mean", **self.residual, keys=close, half_life=half_life, alpha=1)
        for span in k.time_scales:
            k.feature("", "decayed_mean", **self.residual, keys=[k.user], half_life=span, alpha=1)
        k.feature("Time since the key was seen.", "since", keys=[k.user], n=3)
        k.feature(
            "",
            "since",
            keys=[*close[1:], *self.again, *(k.sessions[:1] if k.clock.kind != "peel" else [])],
        )
        k.feature("", "since", keys=k.items)
        k.feature(
            "The user's session: how far it has come, and how it is going.",
            "session",
            keys=[k.user],
        )
        repeated = [*k.items[: len(self.again)], *self.groups[:2], *self.contexts[:1]]
        k.feature("Each key's part in the user's history.", "repeats", keys=repeated)

    def describe_other_values(self) -> None:
        k = self.k
        profiles = most_telling(k.survey, k.survey.outcomes, MOST_OUTCOMES)
        if self.is_skewed:
            profiles = [k.survey.profiles[k.data.target], *profiles]
        values = outcomes = [self._as_number(profile) for profile in profiles]
        if k.duration and k.feature(
            "How much of each item was played, read off the next row.", "listen_ratio", **k.duration
        ):
            values = [*outcomes, "listen_ratio"]
        for name in values:
            keys = [k.user, *k.items, *self.close[1:][-1:]]
            k.feature(
                f"The history of {name}.",
                "target_mean",
                name="outcome_means",
                of=name,
                keys=keys,
                alpha=3,
            )
            k.feature(
                "",
                "decayed_mean",
                name="outcome_means",
                of=name,
                keys=[k.user],
                half_life=3,
                alpha=1,
            )
            if name in outcomes:
                keys = [*self.close, *self.shared]
                k.feature(
                    "",
                    "additive",
                    name=f"{name}_model",
                    of=name,
                    keys=keys,
                    alpha=15,
                    drift=0,
                    biases=False,
                )
        for name in self.numbers:
            k.feature(
                f"The user's usual {name}, and how it sways them.",
                "slope",
                name="habits",
                against=name,
                keys=[k.user],
            )
            k.feature("", "last", name="habits", of=name, keys=[k.user], n=2)

    def _as_number(self, outcome: Profile) -> str:
        """The name of a column whose means say what the outcome has been."""
        if outcome.kind == "id":
            usual = outcome.values.texts(np.bincount(outcome.codes).argmax(0, keepdims=True))[0]
            literal = "NULL" if usual is None else "'" + usual.replace("'", "''") + "'"
            sql = "CAST({0} AS VARCHAR) IS DISTINCT FROM " + literal.replace("{", "{{").replace(
                "}", "}}"
            )
            return self.k.derive(
                f"unusual_{outcome.name}", sql, [outcome.name], "Whether it is not its usual value."
            )
        values = outcome.numbers[outcome.codes]
        has_long_tail = np.nanmin(values) >= 0 and np.nanmax(values) >= 10 * np.nanmean(values)
        if outcome.name != self.k.data.target and (outcome.is_flag or not has_long_tail):
            return outcome.name
        reason = "Its long tail would swamp a mean."
        return self.k.derive(
            f"log_{outcome.name}", "ln(1 + greatest({0}, 0)) + 0 * {0}", [outcome.name], reason
        )

    def choose_models(self) -> None:
        k = self.k
        rows = self._fewer_rows()
        declared = list(
            dict.fromkeys(f.get("name", f["kind"]) for f in k.draft.mapping()["features"])
        )
        suits_machine = not self.is_skewed and (k.survey.classes is None or not k.clock.has_order)
        has_machine = suits_machine and bool(k.items) and len(k.log) <= MOST_ROWS_FOR_GIBBS
        sparse = self._sparse_inputs() + ["tags"] * ("tags" in declared) if has_machine else []
        shared = rows | ({"use": declared} if set(sparse) - set(declared) else {})
        is_large = min(k.clock.matching(k.log).sum(), MOST_TRAINING_ROWS) > 500_000
        params = (
            {"num_leaves": 63, "learning_rate": 0.1}
            if is_large
            else {"num_leaves": 15, "learning_rate": 0.07}
        )
        reason = (
            "Trees, added until they stop helping."
            + " They learn from the latest rows; history stays whole." * bool(rows)
        )
        k.model(reason, "lightgbm", **shared, params=params | {"feature_fraction": 0.3})
        few = (
            [*self.groups[:1], *self.facts[:2], *self.facts[-1:]]
            if has_machine and not k.clock.has_order
            else []
        )
        few = [
            name
            for name in dict.fromkeys(few)
            if name.startswith("buckets.") or k.count_of(name) <= 60
        ]
        if k.feature("Small categories, for the net.", "one_hot", name="levels", keys=few):
            shared |= {"use": [*declared, "levels"]}
        k.model("A small net, which errs differently.", "net", **shared)
        if has_machine:
            reason = "Factors for users, items and all else, by Gibbs sampling."
            k.model(reason, "bayesian_fm", factors=8, sweeps=40, use=sparse)
        k.draft.put("blend", "weights", "Fitted on some validation rows, and scored on the others.")

    def _sparse_inputs(self) -> list[str]:
        k = self.k
        profiles = [column.profile for column in self.k.survey.columns]
        keys: list[KeyLike] = list(
            dict.fromkeys(
                [*(p.name for p in profiles if p.kind == "id"), *self.groups[:1], *self.contexts]
            )
        )
        keys += [key for name in self.numbers if (key := f"buckets.{name}") not in keys]
        keys += k.with_user(self.groups[:1] if not k.clock.has_order else [])
        use = ["ids"] * k.feature(
            "Sparse inputs for the factorization machine.", "one_hot", name="ids", keys=keys
        )
        use += ["scale"] * k.feature(
            "",
            "scale",
            names=[
                p.name for p in profiles if p.kind == "number" and not (p.is_category or p.is_flag)
            ][:30],
        )
        return use

    def _fewer_rows(self) -> dict[str, Any]:
        """On a large log, the rows most like those to predict."""
        k = self.k
        matching = self.k.clock.matching(self.k.log)
        if matching.sum() <= 1.2 * MOST_TRAINING_ROWS:
            return {}
        if k.validation.kind != "last_n":
            return {"last": MOST_TRAINING_ROWS}
        return {
            "window": [
                1,
                max(
                    1,
                    int(
                        np.searchsorted(
                            np.cumsum(np.bincount(k.rounds[matching])), MOST_TRAINING_ROWS
                        )
                    ),
                ),
            ]
        }
