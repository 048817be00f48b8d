"""Where a file is: on this machine, or at a URL that fsspec knows, such as an object store's.

Remote files are read through a local copy and written through a local draft, so all other code
sees paths alone.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from playhead.base.errors import InputError

PathLike = str | Path
SCHEME = r"[a-z][a-z0-9+]+://"
FLATTENED_SCHEME = r"(s3a?|gcs|gs|az|abfss?|adl|https?|postgres(ql)?):/(?!/)"
"""The start of a URL that went through `pathlib`, which turns its `//` into `/`."""
SECRETS = r"://[^/#@]*:[^#]*@|[?&][\w-]*(password|secret|token|signature|sig|key)="
"""A `user:password@` before the host, or a query parameter that is named like a secret."""
PASSWORD_WITH_HASH = rf"{SCHEME}[^/@]*:[^/@]*#[^/@\s]*@"
"""A password with a `#` in it, which would otherwise pass for the start of the URL's fragment."""


@dataclass(frozen=True)
class Url:
    """A remote file or folder, with the few methods of `Path` that Playhead needs."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str) -> Url:
        return Url(f"{self.text.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        """The last part of the URL."""
        return PurePosixPath(self.text).name

    @property
    def suffix(self) -> str:
        """The extension of the name, with its dot."""
        return PurePosixPath(self.text).suffix

    @property
    def parent(self) -> Url:
        """The URL of the folder that holds it."""
        return Url(self.text.rstrip("/").rpartition("/")[0])

    @contextmanager
    def opened(self) -> Iterator[tuple[Any, str]]:
        """Yield the URL's fsspec file system and its path there.

        Whatever goes wrong in the block is raised as an InputError that names this URL.
        """
        import fsspec

        try:
            yield fsspec.core.url_to_fs(self.text, use_listings_cache=False)
        except InputError:
            raise
        except ImportError as error:
            raise InputError(
                f"{self}: {error}. For S3, that is pip install 'playhead[s3]'."
            ) from None
        except Exception as error:  # each store's client has errors of its own
            problem = f"{type(error).__name__}: {error}".rstrip(".")
            raise InputError(
                f"{self}: {problem}. Check the URL, and the credentials in the environment."
            ) from None

    def exists(self) -> bool:
        """Return whether there is a file or a folder at the URL."""
        with self.opened() as (file_system, path):
            return bool(file_system.exists(path))

    def is_file(self) -> bool:
        """Return whether there is a file at the URL."""
        with self.opened() as (file_system, path):
            return bool(file_system.isfile(path))

    def download(self, folder: Path) -> Path:
        """Copy what the URL names into `folder`, and return the path of the copy.

        That is a file, the files below a folder, or the files that match a glob.
        """
        copy = folder / re.sub(r"[*?\[\]]", "_", self.name)
        with self.opened() as (file_system, path):
            if file_system.isfile(path):
                file_system.get_file(path, str(copy))
                return copy
            relative_names = _list_files(file_system, path)
            if not relative_names:
                raise InputError(f"{self}: no such file. Check the URL.")
            for name, relative_name in relative_names.items():
                target = copy / relative_name
                if not target.resolve().is_relative_to(copy.resolve()):
                    raise InputError(
                        f"{self}: the name {name!r} leads out of its folder. Rename it."
                    )
                target.parent.mkdir(parents=True, exist_ok=True)
                file_system.get_file(name, str(target))
        return copy

    def upload(self, draft: Path) -> None:
        """Copy a local file or folder to the URL.

        In a folder `run.json` goes last, so that a run is whole once it has one.
        """
        with self.opened() as (file_system, path):
            if draft.is_file():
                file_system.put_file(str(draft), path)
            files = filter(Path.is_file, draft.rglob("*"))
            for file in sorted(files, key=lambda file: file.name == "run.json"):
                relative_name = file.relative_to(draft).as_posix()
                file_system.put_file(str(file), f"{path.rstrip('/')}/{relative_name}")


def _list_files(file_system: Any, path: str) -> dict[str, str]:
    """Map each file of a remote folder or glob to its name below the last folder without a glob."""
    root = re.split(r"/[^/]*[*?\[]", path)[0].rstrip("/")
    is_glob = root != path.rstrip("/")
    names = (
        filter(file_system.isfile, file_system.glob(path)) if is_glob else file_system.find(path)
    )
    return {name: name.removeprefix(root).lstrip("/") for name in names if not name.endswith("/")}


Place = Path | Url


def place(given: PathLike | Url) -> Place:
    """Return the local path or the URL that a user's text stands for.

    A URL with a password is refused without being shown, so that the password reaches no config,
    run or message.
    """
    if isinstance(given, Url):
        return given
    text = str(given)
    if re.match(FLATTENED_SCHEME, text):
        text = text.replace(":/", "://", 1)
    if not re.match(SCHEME, text):
        return Path(given).expanduser()
    if _has_secret(text):
        scheme = text.partition(":")[0]
        raise InputError(
            f"a {scheme} URL has a password or a key in it, which configs and runs would keep. "
            "Take it out, and set it in the environment: PGPASSWORD, or AWS_SECRET_ACCESS_KEY and "
            "the like."
        )
    if text.startswith("file://"):
        return Path(text.removeprefix("file://"))
    return Url(text)


def _has_secret(url: str) -> bool:
    without_fragment = url.partition("#")[0]
    if re.search(SECRETS, without_fragment, re.IGNORECASE):
        return True
    return bool(re.match(PASSWORD_WITH_HASH, url))


def local(given: PathLike, what: str) -> Path:
    """Return a path on this machine, and refuse a URL. `what` names the file in the error."""
    location = place(given)
    if isinstance(location, Url):
        raise InputError(f"{what} must be on this machine, and {location} is a URL.")
    return location


@contextmanager
def local_copy(source: Place) -> Iterator[Path]:
    """Yield a local path itself or, for a URL, a download that lasts as long as the block."""
    if isinstance(source, Path):
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="playhead-") as folder:
        yield source.download(Path(folder))
