"""Finds the positive class, the user, the item and the rows' id."""

import re

import numpy as np
import pyarrow.compute as pc

from playhead.auto.survey.findings import Survey
from playhead.auto.survey.hindsight import explained, settles_labels
from playhead.auto.survey.known import MOST_CATEGORIES
from playhead.auto.survey.profile import Profile, determines, is_called, named, words_of
from playhead.base.settings import as_list
from playhead.data.numbers import parse
from playhead.data.tables import loose

USER_WORDS = (
    "user|userid|uid|account|buyer|client|customer|learner|listener|member|person|player|reader|reviewer"
    "|borrower|guest|patient|patron|shopper|student|subscriber|viewer|visitor|distinct|profile|cust|usr"
)
STAND_IN_WORDS = "anonymous|card|cookie|device"
"""Their ids stand for the user, in a log that names none."""
NOT_USER_WORDS = "age|agent|count|country|gender|rating|score|type|status|reason"
IDENTIFIER_WORDS = "id|uid|uuid|guid|key|code|name|no|nr|num|number|hash|sha|email|login|handle|token|ref|idx|index"
ITEM_WORDS = (
    "item|itemid|ad|article|book|content|exercise|film|media|movie|problem|product|question|sku|song|track|video"
    "|asin|isbn"
)
ROW_WORDS = "id|uuid|row|index|key|no|number|ref|reference"
NEGATION = r"(no|not|non|un|dis|in|never|did_?n.?t|did_not)_?"
POSITIVE_WORDS = (
    r"yes|true|pos(itive)?|like[ds]?|up|good|pass(ed)?|success(ful)?|w[io]n|right|correct|high"
    r"|accept(ed)?|approved?|bought|buy|click(ed)?|complete[d]?|convert(ed)?|finish(ed)?|purchased?|play(ed)?"
    r"|churn(ed)?|cancel+(ed)?|default(ed)?|fraud(ulent)?|late|return(ed)?|spam"
)


def take_given(found: Survey) -> None:
    """Each under the file's own spelling of its name."""
    for role in ("target", "user", "item", "time"):
        if names := getattr(found.choices, role):
            spelt = [
                found.train.find(found.train.cells(name, f"--{role}").name)
                for name in as_list(names)
            ]
            found.roles[role] = spelt if role == "user" else spelt[0]
    if found.choices.positive is not None:
        found.roles["positive"] = found.choices.positive


def find_positive(found: Survey) -> None:
    """By the two words alone, and never by their frequencies, which the next file may reverse."""
    target = found.profiles[found.roles["target"]]
    labels = target.values.labels.drop_null()
    numbers, is_text = parse(labels)
    values = sorted(labels.filter(is_text | ~np.isnan(numbers)).to_pylist(), key=str.casefold)
    if "positive" in found.roles or len(values) != 2 or not is_text.any():
        return

    def merit(value: str) -> tuple[bool, bool, bool, int]:
        word = loose(value)
        other = loose(values[1 - values.index(value)])
        is_negated = bool(
            re.fullmatch(NEGATION + re.escape(other), word) or re.match("(no|not|non)_", word)
        )
        names_target = word in loose(target.name).split("_") or word == loose(target.name)
        return (
            not is_negated,
            names_target,
            bool(re.fullmatch(POSITIVE_WORDS, word)),
            values.index(value),
        )

    positive = max(values, key=merit)
    found.assign(
        "positive",
        positive,
        f"Predictions are the chance of this value, out of {' and '.join(values)}.",
    )


def find_test_id(found: Survey) -> None:
    test = found.test
    if test is None or not len(test):
        return
    unique = {profile.name for profile in found.free if profile.is_unique}
    options = []
    for name in filter(None, test.arrow.column_names):
        own = found.train.find(name)
        is_suitable = own is None or (own in unique and named(name, ROW_WORDS))
        if is_suitable and len(pc.unique(test.cells(name).values)) == len(test):
            options.append(own or name)
    if options:
        best = max(options, key=lambda name: named(name, "id"))
        found.assign("id", best, "It tells the test rows apart, and heads the predictions.")


def find_event_id(found: Survey) -> None:
    """A column named like an id whose values repeat only where a whole event does."""
    if "id" in found.roles or found.test is not None:
        return
    for profile in found.free:
        is_id = (
            named(profile.name, "id|uuid|guid")
            and profile.is_whole
            and not profile.is_row_number_by_name
        )
        if (
            is_id
            and profile.codes.all()
            and profile.distinct > len(profile.codes) / 2
            and _names_events(found, profile)
        ):
            found.assign(
                "id",
                profile.name,
                "Each event has its own. It shows a retry, and brings a late label.",
            )
            return


def _names_events(found: Survey, profile: Profile) -> bool:
    first_rows = np.unique(profile.codes, return_index=True)[1][profile.codes - 1]
    return all((other.codes[first_rows] == other.codes).all() for other in found.profiles.values())


def find_user(found: Survey) -> None:
    """A log with no column named like a user is one stream."""
    if "user" in found.roles:
        return
    whole = [profile for profile in _candidates(found) if profile.is_whole]
    options = [profile for profile in whole if _names_a_user(profile.name)]
    options = options or [
        p for p in whole if is_called(p.name, STAND_IN_WORDS) and named(p.name, "id")
    ]
    if not options:
        return

    def merit(profile: Profile) -> tuple[bool, bool, bool, int]:
        name = profile.name
        return (
            is_called(name, "user"),
            is_called(name, USER_WORDS),
            profile.kind == "id",
            profile.distinct,
        )

    user = max(options, key=merit)
    found.assign(
        "user",
        [user.name],
        f"Taken as the user, since it is named like one. It has {user.distinct:,} values.",
    )


def _names_a_user(name: str) -> bool:
    """As `anon_user` and `customer_hash` do. A `customer_satisfaction` does not, and may be an outcome."""
    if is_called(name, USER_WORDS):
        return True
    if not named(name, USER_WORDS) or named(name, NOT_USER_WORDS):
        return False
    return bool(re.fullmatch(f"{USER_WORDS}|{IDENTIFIER_WORDS}", words_of(name)[-1]))


def find_item(found: Survey) -> None:
    """The item counts as known, so an id that is not named like one must not give the label away."""
    if "item" in found.roles:
        return

    def could_be_item(profile: Profile) -> bool:
        if determines(profile.codes, found.user_codes) or determines(
            found.user_codes, profile.codes
        ):
            return False
        if profile.is_whole and profile.distinct > 1 and is_called(profile.name, ITEM_WORDS):
            return True
        is_shared_id = profile.kind == "id" and profile.distinct > 10 and not profile.is_unique
        return is_shared_id and (found.in_test(profile.name) or _is_plainly_known(found, profile))

    def merit(profile: Profile) -> tuple[bool, bool, int]:
        return (
            is_called(profile.name, ITEM_WORDS),
            named(profile.name, ITEM_WORDS),
            profile.distinct,
        )

    if options := list(filter(could_be_item, _candidates(found))):
        item = max(options, key=merit)
        reason = f"Taken as the item, by its name or as the id with most values ({item.distinct:,}) that users share."
        found.assign("item", item.name, reason)


def _is_plainly_known(found: Survey, profile: Profile) -> bool:
    """An outcome, such as the reason for a return, is often blank, settles the label, or tells much by few values."""
    if found.choices.calls_known(profile.name):
        return True
    has_one_default = np.bincount(profile.codes).max() > len(profile.codes) / 4
    tells_much = (
        profile.distinct <= MOST_CATEGORIES and explained(profile.codes, found.labels) > 0.1
    )
    return (
        not has_one_default and not tells_much and not settles_labels(profile.codes, found.labels)
    )


def _candidates(found: Survey) -> list[Profile]:
    """The free columns that the rows to predict could have."""
    free = [profile for profile in found.free if not found.choices.calls_outcome(profile.name)]
    return [profile for profile in free if found.test is None or found.test.find(profile.name)]
