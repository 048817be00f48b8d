"""Splitting a column's texts into tags, or into words."""

import re
from collections import Counter
from typing import Any

import numpy as np

from playhead.base.arrays import Array, Arrays
from playhead.data.ids import Ids, Vocabulary


def words_in(text: str | None) -> list[str]:
    """Return a text's distinct runs of two or more letters and digits, in small letters."""
    return sorted(set(re.findall(r"\w\w+", (text or "").casefold())))


def fit_tags(ids: Ids, vocabulary: Vocabulary, most: int, words: bool) -> Arrays:
    """Return the `most` tags, or words, that are in most rows, and how the texts are split."""
    fitted = {"at_spaces": np.array(vocabulary.has_tags_at_spaces()), "words": np.array(words)}
    rows_by_code = np.bincount(ids.codes, minlength=ids.size)
    codes = np.flatnonzero(rows_by_code)
    counts = Counter[str]()
    for tags, row_count in zip(_split(codes, vocabulary, fitted), rows_by_code[codes], strict=True):
        counts.update(dict.fromkeys(tags, row_count))
    most_frequent = sorted(counts, key=lambda tag: (-counts[tag], tag))[:most]
    return fitted | {"tags": np.array(sorted(most_frequent), str)}


def memberships(codes: Array, vocabulary: Vocabulary, fitted: Arrays) -> Any:
    """Return a sparse 0/1 matrix with a row for each code, and a column for each fitted tag."""
    from scipy.sparse import csr_array

    places = {tag: place for place, tag in enumerate(fitted["tags"].tolist())}
    distinct, index = np.unique(codes, return_inverse=True)  # each text is split only once
    members: list[int] = []
    starts = [0]
    for tags in _split(distinct, vocabulary, fitted):
        members += [places[tag] for tag in tags if tag in places]
        starts.append(len(members))
    entries = (np.ones(len(members)), members, np.array(starts))
    return csr_array(entries, shape=(len(distinct), len(places)), dtype=np.float32)[index]


def _split(codes: Array, vocabulary: Vocabulary, fitted: Arrays) -> list[list[str]]:
    if fitted.get("words", False):
        return [words_in(text) for text in vocabulary.texts(codes)]
    return vocabulary.tags(codes, bool(fitted.get("at_spaces", False)))
