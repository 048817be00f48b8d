"""Paged arrays behave as plain ones do, whichever of their blocks have been read."""

from contextlib import nullcontext

import numpy as np
import pytest

from playhead import InputError
from playhead.base.array_files import open_arrays, save_arrays
from playhead.base.paged import PagedArray
from playhead.base.stored import StoredBlocks, StoredFile

pytestmark = pytest.mark.usefixtures("small_blocks")


def reopened(array, folder):
    folder.mkdir()
    save_arrays({"a": array}, folder)
    return open_arrays(lambda name: StoredFile(folder / name, None, "damaged"))["a"]


@pytest.mark.parametrize("seed", range(20))
def test_any_series_of_changes_and_saves_gives_what_a_plain_array_does(seed, tmp_path):
    random = np.random.default_rng(seed)
    plain = random.integers(1, 99, 300)
    array = PagedArray(plain.copy())
    for step in range(60):
        places = random.integers(len(plain), size=3)
        match random.choice(["save", "write", "append", "shorten", "copy"]):
            case "save":
                array = reopened(array, tmp_path / str(step))
            case "write":
                array.load(places)[places] = step
                plain[places] = step
            case "append":
                more = random.integers(1, 99, random.integers(120))
                array.append(more)
                plain = np.append(plain, more)
            case "shorten":
                plain = plain[: max(5, len(plain) - random.integers(40))]
                array.resize(len(plain))
            case "copy":
                original = array
                array = array.copy()
                original.whole()[:] = -1
        places = random.integers(len(plain), size=2)
        np.testing.assert_array_equal(array.take(places), plain[places])
    np.testing.assert_array_equal(array.whole(), plain)


def test_changes_that_are_made_while_it_loads_are_kept(tmp_path, monkeypatch):
    array = reopened(PagedArray(np.arange(1, 801)), tmp_path / "a")
    read_into = StoredBlocks.read_into

    def read_and_then_change(*arguments):
        read_into(*arguments)
        monkeypatch.setattr(StoredBlocks, "read_into", read_into)
        array.load(np.array([5]))[5] = -1
        array.resize(700)

    monkeypatch.setattr(StoredBlocks, "read_into", read_and_then_change)
    array.load_beside(nullcontext())
    assert array.is_loaded
    array.resize(702)
    assert array.values.tolist() == [*range(1, 6), -1, *range(7, 701), 0, 0]


def test_a_search_reads_few_blocks_and_finds_what_numpy_does(tmp_path):
    values = np.sort(np.random.default_rng(0).integers(5000, size=8000))
    array = reopened(PagedArray(values), tmp_path / "a")
    sought = np.array([-1, values[77], 2500, 9999])
    np.testing.assert_array_equal(array.search(sought), values.searchsorted(sought))
    assert len(array.missing_blocks()) > 0.9 * len(array.stored.table)


def test_saving_again_writes_only_the_blocks_that_changed(tmp_path):
    array = reopened(PagedArray(np.arange(8000)), tmp_path / "a")
    array.load(np.array([4000]))[4000] = 0
    reopened(array, tmp_path / "b")
    assert (tmp_path / "b" / "blocks0.bin").samefile(tmp_path / "a" / "blocks0.bin")
    assert (tmp_path / "b" / "blocks1.bin").stat().st_size == array.block_length * 8


def test_a_damaged_block_is_refused_whenever_it_is_read_and_the_others_still_serve(tmp_path):
    array = reopened(PagedArray(np.arange(8000)), tmp_path / "a")
    with (tmp_path / "a" / "blocks0.bin").open("r+b") as file:
        file.seek(8 * 4000)
        file.write(b"x")
    assert array.take(np.array([7, 7000])).tolist() == [7, 7000]
    for read in (lambda: array.take(np.array([4000])), array.whole, array.whole):
        with pytest.raises(InputError, match="damaged"):
            read()
