"""Checks of the parameters that XGBoost and LightGBM have in common."""

import re
from typing import Any

from playhead.base.errors import InputError, nearest
from playhead.features.table import Features
from playhead.models.model import Examples


def feature_numbers(setting: str, given: Any, features: Features) -> Any:
    """Replace the names of features in a setting by their numbers, in lists of any depth."""
    if isinstance(given, list | tuple):
        return [feature_numbers(setting, part, features) for part in given]
    names = [feature.name for feature in features.all]
    if given in names:
        return names.index(given)
    if type(given) is not int or not 0 <= given < len(names):
        raise InputError(
            f"params.{setting}: the model has no feature {given!r}. {nearest(str(given), names)}"
        )
    return given


def monotone_constraints(given: Any, features: Features) -> list[int]:
    """Return a sign for each feature, from a list of signs or a mapping by the features' names."""
    count = len(features.all)
    if isinstance(given, dict):
        signs = [0] * count
        for name, sign in given.items():
            signs[feature_numbers("monotone_constraints", name, features)] = sign
    else:  # a list, or text such as "(-1,0)"
        signs = [int(sign) for sign in re.findall(r"-?\d+", str(given))]
    if len(signs) != count or not all(sign in (-1, 0, 1) for sign in signs):
        raise InputError(
            f"params.monotone_constraints: Give -1, 0 or 1 for each of the {count} features, "
            "or a mapping by their names."
        )
    return signs


def require_suitable_objective(
    objective: Any, examples: Examples, *, binary: str, unsupported: str
) -> None:
    """Raise InputError unless the objective suits the target.

    The pattern `binary` matches the objectives that need a 0/1 target, and `unsupported` those
    that suit no target here.
    """
    if not isinstance(objective, str) or re.fullmatch(unsupported, objective):
        raise InputError(
            f"params.objective: {objective} gives no chance or amount for each row. Choose another."
        )
    if re.fullmatch(binary, objective) and not examples.is_classification:
        raise InputError(
            f"params.objective: {objective} needs a target of two classes. Choose another."
        )
