"""Reading text, and writing files and folders that appear whole or not at all."""

import ctypes
import lzma
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from playhead.base.errors import InputError, nearest
from playhead.base.places import Place, Url

RENAME_EXCHANGE = 2
"""The flag of Linux's `renameat2` that swaps two paths."""

_locked_folders: ContextVar[frozenset[Path]] = ContextVar("locked", default=frozenset())


def require_file(path: Path) -> None:
    """Raise InputError unless `path` is a file. The message suggests one from the same folder."""
    if path.is_file():
        return
    neighbours = [other.name for other in path.parent.glob("*") if other.is_file()]
    remedy = nearest(path.name, neighbours) if neighbours else "Check the path."
    raise InputError(f"{path}: no such file. {remedy}")


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return the text of a file, which may be compressed.

    The default `encoding` is that of the file's byte-order mark, or UTF-8, or else Windows-1252.
    """
    require_file(path)
    data = _read_decompressed(path)
    try:
        text = _decode(data, encoding)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not in {encoding}: {error}. Check the setting `encoding`."
        ) from None
    if "\0" in text[:1000]:
        raise InputError(
            f"{path} is not text in UTF-8. Save it so, or name its `encoding`, such as utf-16-le."
        )
    return text.removeprefix("\ufeff")


def _read_decompressed(path: Path) -> bytes:
    import pyarrow as pa

    # Arrow recognises the other kinds of compression by their suffix.
    open_stream = lzma.open if path.suffix == ".xz" else pa.input_stream
    with open_stream(path) as stream:
        return stream.read()


def _decode(data: bytes, encoding: str | None) -> str:
    from bs4.dammit import UnicodeDammit

    if encoding:
        return data.decode(encoding)
    guess = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])
    return guess.unicode_markup or ""


def refuse_to_replace(path: Place, force: bool) -> None:
    """Raise InputError unless `path` is free or an empty folder, or `force` allows replacing it."""
    if force or not path.exists():
        return
    if isinstance(path, Url) or path.is_file() or any(path.iterdir()):
        raise InputError(
            f"{path} already exists. Choose another --out, or pass --force to replace it."
        )


@contextmanager
def atomic(path: Place, replace: bool = True) -> Iterator[Path]:
    """Yield a place to write a file or a folder, which moves to `path` once the block ends well.

    Without `replace`, InputError is raised if something is at `path` by then.
    """
    if isinstance(path, Url):
        with tempfile.TemporaryDirectory(prefix="playhead-") as folder:
            draft = Path(folder) / path.name
            yield draft
            refuse_to_replace(path, replace)
            path.upload(draft)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}")
    draft = scratch / path.name
    old = scratch / f"{path.name}.old"
    try:
        scratch.mkdir(0o700)  # inside the `try`, so that an interrupt cannot leave it behind
        yield draft
        refuse_to_replace(path, replace)
        _flush_to_disk(draft)
        replaces_folder = draft.is_dir() and path.is_dir() and replace
        if not replaces_folder:
            draft.replace(path)
        elif not _swap(draft, path):
            path.rename(old)
            draft.rename(path)
    finally:
        if old.exists() and not path.exists():  # stopped between the two renames
            old.rename(path)
        if scratch.exists():
            shutil.rmtree(scratch)


def _flush_to_disk(draft: Path) -> None:
    files = [draft] if draft.is_file() else filter(Path.is_file, draft.rglob("*"))
    for file in files:
        if not file.is_symlink() and os.access(file, os.W_OK):
            with file.open("r+b") as written:
                os.fsync(written)


def _swap(first: Path, second: Path) -> bool:
    """Exchange two folders in one step, so that a kill cannot leave neither in place.

    Return whether it worked. Only Linux can do it.
    """
    if sys.platform != "linux":
        return False
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename is None:
        return False
    # The zeros stand for the folders that the paths start from, which absolute paths do not need.
    return rename(0, bytes(first), 0, bytes(second), RENAME_EXCHANGE) == 0


@contextmanager
def locked(folder: Place, shared: bool = False) -> Iterator[None]:
    """Keep other writers out of a folder and, unless the lock is `shared`, readers too.

    A block that holds the lock may ask for it again. Nothing is locked at a URL or on Windows.
    """
    if isinstance(folder, Url) or sys.platform == "win32":
        yield
        return
    if folder.resolve() in _locked_folders.get() or not folder.is_dir():
        yield
        return
    import fcntl

    with ExitStack() as stack:
        # If the folder is replaced while we wait for its lock, the new one must be locked too.
        while True:
            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            with suppress(OSError):  # some network disks lock no folders
                fcntl.flock(handle, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(handle), folder.stat()):
                break
        token = _locked_folders.set(_locked_folders.get() | {folder.resolve()})
        stack.callback(_locked_folders.reset, token)
        yield
