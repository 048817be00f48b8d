"""Saving paged arrays, at the cost of the blocks that have changed.

A folder has `arrays.npz`, which lists the arrays and their blocks, and a few files of blocks. Those
never change. So a new folder links to the files of the one that its arrays were opened from, and
writes one more file for the rest.
"""

import io
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.paged import PagedArray
from playhead.base.stored import BLOCK, StoredBlocks, StoredFile, block_digests

INDEX = "arrays.npz"
BLOCK_FILES = "blocks{}.bin"
MOST_LINKED_FILES = 7
UNWRITTEN = -1
"""As a block's file: it is in none yet."""


def save_arrays(arrays: Mapping[str, PagedArray], folder: Path) -> None:
    """Write the arrays into a folder."""
    tables = {name: _blocks_of(array) for name, array in arrays.items()}
    linked = _link_files(arrays, tables, folder)
    with (folder / BLOCK_FILES.format(len(linked))).open("wb") as file:
        for name, array in arrays.items():
            table = tables[name]
            older = array.stored.files if array.stored else []
            new_numbers = np.array([*(linked.get(old, UNWRITTEN) for old in older), UNWRITTEN])
            table["file"] = new_numbers[table["file"]]
            _write_blocks(array, table, file, len(linked))
    np.savez(
        folder / INDEX,
        names=np.array(list(arrays), str),
        dtypes=np.array([array.dtype.str for array in arrays.values()], str),
        lengths=np.array([len(array) for array in arrays.values()]),
        block_counts=np.array([len(table) for table in tables.values()]),
        blocks=np.concatenate(list(tables.values())),
        file_count=len(linked) + 1,
    )


def open_arrays(open_file: Callable[[str], StoredFile]) -> dict[str, PagedArray]:
    """Open what `save_arrays` wrote, and read no block. `open_file` opens a file of the folder."""
    index_file = open_file(INDEX)
    index = dict(np.load(io.BytesIO(index_file.read()), allow_pickle=False))
    files = [open_file(BLOCK_FILES.format(number)) for number in range(index["file_count"])]
    tables = np.split(index["blocks"], np.cumsum(index["block_counts"]))
    arrays = {}
    for number, name in enumerate(index["names"].tolist()):
        dtype = np.dtype(index["dtypes"][number])
        if dtype.hasobject:
            raise InputError(index_file.damage)
        stored = StoredBlocks(files, tables[number])
        arrays[name] = PagedArray.open(dtype, int(index["lengths"][number]), stored)
    return arrays


def _blocks_of(array: PagedArray) -> Array:
    """Describe its blocks as they are now. Those that have not changed keep their old place."""
    contents = _bytes_of(array)
    block_bytes = array.block_bytes
    starts = np.arange(0, len(contents), block_bytes)
    table = np.zeros(len(starts), BLOCK)
    table["file"] = UNWRITTEN
    table["size"] = np.minimum(block_bytes, len(contents) - starts)

    old = array.stored.table[: len(table)] if array.stored else table[:0]
    missing = array.missing_blocks()
    table["digest"][missing] = old["digest"][missing]
    is_loaded = np.ones(len(table), bool)
    is_loaded[missing] = False
    for first, end in _runs(is_loaded):
        loaded = contents[first * block_bytes : end * block_bytes]
        table["digest"][first:end] = block_digests(loaded, block_bytes)

    unchanged = np.flatnonzero(table["digest"][: len(old)] == old["digest"])
    table[unchanged] = old[unchanged]
    return table


def _link_files(
    arrays: Mapping[str, PagedArray], tables: Mapping[str, Array], folder: Path
) -> dict[StoredFile, int]:
    """Link the old files that are worth keeping, and return their new numbers.

    One that is mostly out of date is dropped, so a folder is at most twice as large as it must be.
    """
    bytes_in_use = Counter[StoredFile]()
    for name, array in arrays.items():
        table = tables[name]
        for number, file in enumerate(array.stored.files if array.stored else []):
            bytes_in_use[file] += int(table["size"][table["file"] == number].sum())
    linked: dict[StoredFile, int] = {}
    for file, size in bytes_in_use.most_common(MOST_LINKED_FILES):
        if 2 * size > file.size and file.link_to(folder / BLOCK_FILES.format(len(linked))):
            linked[file] = len(linked)
    return linked


def _write_blocks(array: PagedArray, table: Array, file: BinaryIO, file_number: int) -> None:
    """Append the blocks that are in no file, and note their places in `table`."""
    block_bytes = array.block_bytes
    for first, end in _runs(table["file"] == UNWRITTEN):
        table["file"][first:end] = file_number
        table["offset"][first:end] = file.tell() + block_bytes * np.arange(end - first)
        entries = array.part(first * array.block_length, end * array.block_length)
        file.write(np.ascontiguousarray(entries).view(np.uint8).data)


def _bytes_of(array: PagedArray) -> memoryview:
    return np.ascontiguousarray(array.values).view(np.uint8).data


def _runs(is_marked: Array) -> list[list[int]]:
    """Return the start and the end of each unbroken run of marks."""
    edges = np.flatnonzero(np.diff(is_marked, prepend=False, append=False))
    return edges.reshape(-1, 2).tolist()
