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

_locked: ContextVar[frozenset[Path]] = ContextVar("locked", default=frozenset())


def require_file(path: Path) -> None:
    if not path.is_file():
        there = [other.name for other in path.parent.glob("*") if other.is_file()]
        raise InputError(
            f"{path}: no such file. {nearest(path.name, there) if there else 'Check the path.'}"
        )


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file, perhaps compressed. The default `encoding` is its byte-order mark's, or UTF-8, or else Windows-1252."""
    import pyarrow as pa
    from bs4.dammit import UnicodeDammit

    require_file(path)
    with lzma.open(path) if path.suffix == ".xz" else pa.input_stream(path) as stream:
        data = stream.read()
    try:
        if encoding:
            text = data.decode(encoding)
        else:
            text = (
                UnicodeDammit(
                    data, user_encodings=["utf-8", "windows-1252", "latin-1"]
                ).unicode_markup
                or ""
            )
    except UnicodeError as error:
        raise InputError(
            f"{path} is not in {encoding}: {error}. Check the setting `encoding`."
        ) from None
    if "\0" in text[:1000]:
        raise InputError(
            f"{path} is not text in UTF-8. Save it so, or name its `encoding`, such as utf-16-le."
        )
    return text.removeprefix("\ufeff")


def refuse_to_replace(path: Place, force: bool) -> None:
    """Stop unless `path` is free, an empty folder, or replaced on request."""
    if (
        not force
        and path.exists()
        and (isinstance(path, Url) or path.is_file() or any(path.iterdir()))
    ):
        raise InputError(
            f"{path} already exists. Choose another --out, or pass --force to replace it."
        )


@contextmanager
def atomic(path: Place, replace: bool = True) -> Iterator[Path]:
    """A place to write a file or a folder, which moves to `path` once the block ends well."""
    if isinstance(path, Url):
        with tempfile.TemporaryDirectory(prefix="playhead-") as folder:
            yield Path(folder) / path.name
            refuse_to_replace(path, replace)
            path.upload(Path(folder) / path.name)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}")
    draft = scratch / path.name
    old = scratch / f"{path.name}.old"
    try:
        scratch.mkdir(0o700)  # in here, so that an interrupt cannot leave it behind
        yield draft
        refuse_to_replace(path, replace)
        for file in [draft] if draft.is_file() else filter(Path.is_file, draft.rglob("*")):
            if not file.is_symlink() and os.access(file, os.W_OK):
                with file.open("r+b") as written:
                    os.fsync(written)
        if not (draft.is_dir() and path.is_dir() and replace):
            draft.replace(path)
        elif not _swap(draft, path):
            path.rename(old)
            draft.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        if scratch.exists():
            shutil.rmtree(scratch)


@contextmanager
def locked(folder: Place, shared: bool = False) -> Iterator[None]:
    """Keep other writers from a folder, and unless the lock is `shared`, readers too. A block may ask for it again."""
    if (
        isinstance(folder, Url)
        or sys.platform == "win32"
        or folder.resolve() in _locked.get()
        or not folder.is_dir()
    ):
        yield
        return
    import fcntl

    with ExitStack() as stack:
        while True:
            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            with suppress(OSError):  # some network disks lock no folders
                fcntl.flock(handle, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            if os.path.samestat(
                os.fstat(handle), folder.stat()
            ):  # or it was replaced while we waited
                break
        stack.callback(_locked.reset, _locked.set(_locked.get() | {folder.resolve()}))
        yield


def _swap(a: Path, b: Path) -> bool:
    """Exchange two folders in one step, so that a kill cannot leave neither in place. Only Linux can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return (
        rename is not None and rename(0, bytes(a), 0, bytes(b), 2) == 0
    )  # RENAME_EXCHANGE, on absolute paths
