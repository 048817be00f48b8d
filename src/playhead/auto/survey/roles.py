"""Finds the positive class, the user, the item and the rows' id.

Where several columns or values could play a role, a `merit` function ranks them. It returns its
criteria as a tuple, the weightiest first.
"""

import re

import numpy as np
import pyarrow.compute as pc

from playhead.auto.survey.findings import Survey
from playhead.auto.survey.hindsight import explained, settles_labels
from playhead.auto.survey.known import MOST_CATEGORIES
from playhead.auto.survey.profile import Profile, determines, is_called, named, words_of
from playhead.base.settings import as_list
from playhead.data.numbers import parse
from playhead.data.settings import NO_TARGET
from playhead.data.tables import loose

USER_WORDS = (
    "user|userid|uid|account|buyer|client|customer|learner|listener|member|person|player|reader"
    "|reviewer|borrower|guest|patient|patron|shopper|student|subscriber|viewer|visitor|distinct"
    "|profile|cust|usr"
)
STAND_IN_WORDS = "anonymous|card|cookie|device"
"""Their ids stand for the user, in a log that names none."""
NOT_USER_WORDS = "age|agent|count|country|gender|rating|score|type|status|reason"
IDENTIFIER_WORDS = (
    "id|uid|uuid|guid|key|code|name|no|nr|num|number|hash|sha|email|login|handle|token|ref|idx"
    "|index"
)
ITEM_WORDS = (
    "item|itemid|ad|article|book|content|exercise|film|media|movie|problem|product|question|sku"
    "|song|track|video|asin|isbn"
)
ROW_WORDS = "id|uuid|row|index|key|no|number|ref|reference"
NEGATION = r"(no|not|non|un|dis|in|never|did_?n.?t|did_not)_?"
POSITIVE_WORDS = (
    r"yes|true|pos(itive)?|like[ds]?|up|good|pass(ed)?|success(ful)?|w[io]n|right|correct|high"
    r"|accept(ed)?|approved?|bought|buy|click(ed)?|complete[d]?|convert(ed)?|finish(ed)?"
    r"|purchased?|play(ed)?|churn(ed)?|cancel+(ed)?|default(ed)?|fraud(ulent)?|late|return(ed)?"
    r"|spam"
)


def take_given(survey: Survey) -> None:
    """Record the roles that the user has chosen, with each column spelt as the file spells it."""
    train = survey.train
    for role in ("target", "user", "item", "time"):
        given = getattr(survey.choices, role)
        if not given or given == NO_TARGET:
            continue
        # For a column that the file lacks, `cells` raises an error that names the flag.
        names = [train.find(train.cells(name, f"--{role}").name) for name in as_list(given)]
        survey.roles[role] = names if role == "user" else names[0]
    if survey.choices.positive is not None:
        survey.roles["positive"] = survey.choices.positive


def find_positive(survey: Survey) -> None:
    """Choose the positive class of a target with two words for its values.

    Only the words decide, and never their frequencies, which the next file may reverse.
    """
    target = survey.profiles[survey.roles["target"]]
    labels = target.values.labels.drop_null()
    numbers, is_text = parse(labels)
    is_class = is_text | ~np.isnan(numbers)  # the rest are ways to write a missing number
    classes = sorted(labels.filter(is_class).to_pylist(), key=str.casefold)
    if (
        "positive" in survey.roles
        or survey.choices.forecast
        or len(classes) != 2
        or not is_text.any()
    ):
        return
    first, second = classes
    first_merit = _merit_as_positive(first, second, target.name)
    second_merit = _merit_as_positive(second, first, target.name)
    positive = first if first_merit > second_merit else second
    reason = f"Predictions are the chance of this value, out of {first} and {second}."
    survey.assign("positive", positive, reason)


def _merit_as_positive(value: str, other_value: str, target_name: str) -> tuple[bool, bool, bool]:
    word = loose(value)
    negates_other = re.fullmatch(NEGATION + re.escape(loose(other_value)), word)
    is_negated = bool(negates_other or re.match("(no|not|non)_", word))
    names_target = word == loose(target_name) or word in loose(target_name).split("_")
    sounds_positive = bool(re.fullmatch(POSITIVE_WORDS, word))
    return not is_negated, names_target, sounds_positive


def find_test_id(survey: Survey) -> None:
    """Choose as the id a column of the test file in which each row has a value of its own."""
    test = survey.test
    if test is None or not len(test):
        return
    unique_in_log = {profile.name for profile in survey.free if profile.is_unique}
    options = []
    for name in filter(None, test.arrow.column_names):
        log_name = survey.train.find(name)
        is_suitable = log_name is None or (log_name in unique_in_log and named(name, ROW_WORDS))
        if is_suitable and len(pc.unique(test.cells(name).values)) == len(test):
            options.append(log_name or name)
    if options:
        best = max(options, key=lambda name: named(name, "id"))
        survey.assign("id", best, "It tells the test rows apart, and heads the predictions.")


def find_event_id(survey: Survey) -> None:
    """Without a test file, choose as the id a column that identifies the log's events."""
    if "id" in survey.roles or survey.test is not None:
        return
    for profile in survey.free:
        if _identifies_events(survey, profile):
            reason = "Each event has its own. It shows a retry, and brings a late label."
            survey.assign("id", profile.name, reason)
            return


def _identifies_events(survey: Survey, profile: Profile) -> bool:
    """Return whether a column is named like an id, and repeats only where a whole row does."""
    if not named(profile.name, "id|uuid|guid") or profile.is_row_number_by_name:
        return False
    has_blanks = not profile.codes.all()
    if not profile.is_whole or has_blanks or profile.distinct <= len(profile.codes) / 2:
        return False
    _, first_row_of_value = np.unique(profile.codes, return_index=True)
    first_rows = first_row_of_value[profile.codes - 1]  # without blanks, the codes start at 1
    return all((other.codes[first_rows] == other.codes).all() for other in survey.profiles.values())


def find_user(survey: Survey) -> None:
    """Choose the user by the columns' names. A log with no such column is one stream of rows."""
    if "user" in survey.roles:
        return
    candidates = [profile for profile in _candidates(survey) if profile.is_whole]
    options = [profile for profile in candidates if _names_a_user(profile.name)]
    if not options:
        options = [profile for profile in candidates if _names_a_stand_in(profile.name)]
    if not options:
        return
    user = max(options, key=_merit_as_user)
    reason = f"Taken as the user, since it is named like one. It has {user.distinct:,} values."
    survey.assign("user", [user.name], reason)


def is_named_like(name: str, role: str) -> bool:
    """Return whether a column is named like a `user` or like an `item`."""
    if role == "user":
        return _names_a_user(name) or _names_a_stand_in(name)
    return is_called(name, ITEM_WORDS)


def _names_a_user(name: str) -> bool:
    """Return whether a name is like `anon_user` or `customer_hash`.

    `customer_satisfaction` is not: it says something about the user, and may be an outcome.
    """
    if is_called(name, USER_WORDS):
        return True
    if not named(name, USER_WORDS) or named(name, NOT_USER_WORDS):
        return False
    last_word = words_of(name)[-1]
    return bool(re.fullmatch(f"{USER_WORDS}|{IDENTIFIER_WORDS}", last_word))


def _names_a_stand_in(name: str) -> bool:
    return is_called(name, STAND_IN_WORDS) and named(name, "id")


def _merit_as_user(profile: Profile) -> tuple[bool, bool, bool, int]:
    return (
        is_called(profile.name, "user"),
        is_called(profile.name, USER_WORDS),
        profile.kind == "id",
        profile.distinct,
    )


def find_item(survey: Survey) -> None:
    """Choose the item by its name, or else as the id with the most values that users share."""
    if "item" in survey.roles:
        return
    options = [profile for profile in _candidates(survey) if _could_be_item(survey, profile)]
    if not options:
        return
    item = max(options, key=_merit_as_item)
    reason = (
        f"Taken as the item, by its name or as the id with most values ({item.distinct:,}) that "
        "users share."
    )
    survey.assign("item", item.name, reason)


def _could_be_item(survey: Survey, profile: Profile) -> bool:
    users = survey.user_codes
    if determines(profile.codes, users) or determines(users, profile.codes):
        return False
    if profile.is_whole and profile.distinct > 1 and is_called(profile.name, ITEM_WORDS):
        return True
    if profile.kind != "id" or profile.distinct <= 10 or profile.is_unique:
        return False
    # The item counts as known, so an id that is not named like one must not give the label away.
    if survey.in_test(profile.name) or survey.choices.calls_known(profile.name):
        return True
    return not _looks_like_outcome(survey, profile)


def _looks_like_outcome(survey: Survey, profile: Profile) -> bool:
    """Return whether an id is like the reason for a return.

    That is often blank or a default, tells much of the label by few values, or settles it.
    """
    has_default = bool(np.bincount(profile.codes).max() > len(profile.codes) / 4)
    has_few_values = profile.distinct <= MOST_CATEGORIES
    tells_much = has_few_values and explained(profile.codes, survey.labels) > 0.1
    return has_default or tells_much or settles_labels(profile.codes, survey.labels)


def _merit_as_item(profile: Profile) -> tuple[bool, bool, int]:
    return is_called(profile.name, ITEM_WORDS), named(profile.name, ITEM_WORDS), profile.distinct


def _candidates(survey: Survey) -> list[Profile]:
    """Return the columns without a role that the rows to predict could have."""
    return [
        profile
        for profile in survey.free
        if not survey.choices.calls_outcome(profile.name) and not survey.test_lacks(profile.name)
    ]
