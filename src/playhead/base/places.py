"""Where a file is: on this machine, or at a URL that fsspec knows, such as an object store's.

Remote files are read through a local copy and written through a local draft, so all other code sees paths alone.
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
FLATTENED = r"(s3a?|gcs|gs|az|abfss?|adl|https?|postgres(ql)?):/(?!/)"
"""What `pathlib` makes of a URL."""
SECRETS = r"://[^/#@]*:[^#]*@|[?&][\w-]*(password|secret|token|signature|sig|key)="


@dataclass(frozen=True)
class Url:
    text: str

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str) -> "Url":
        return Url(f"{self.text.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return PurePosixPath(self.text).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.text).suffix

    @property
    def parent(self) -> "Url":
        return Url(self.text.rstrip("/").rpartition("/")[0])

    @contextmanager
    def opened(self) -> Iterator[tuple[Any, str]]:
        """Its file system and its path there. Whatever goes wrong with them is reported under this URL."""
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
        with self.opened() as (files, path):
            return bool(files.exists(path))

    def is_file(self) -> bool:
        with self.opened() as (files, path):
            return bool(files.isfile(path))

    def download(self, folder: Path) -> Path:
        """A copy in `folder` of the file, of the files below it, or of those that match it as a glob."""
        copy = folder / re.sub(r"[*?\[\]]", "_", self.name)
        with self.opened() as (files, path):
            if files.isfile(path):
                files.get_file(path, str(copy))
                return copy
            root = re.split(r"/[^/]*[*?\[]", path)[0].rstrip("/")
            found = (
                files.find(path)
                if root == path.rstrip("/")
                else filter(files.isfile, files.glob(path))
            )
            targets = {
                name: copy / name.removeprefix(root).lstrip("/")
                for name in found
                if not name.endswith("/")
            }
            if not targets:
                raise InputError(f"{self}: no such file. Check the URL.")
            for name, target in targets.items():
                if not target.resolve().is_relative_to(copy.resolve()):
                    raise InputError(
                        f"{self}: the name {name!r} leads out of its folder. Rename it."
                    )
                target.parent.mkdir(parents=True, exist_ok=True)
                files.get_file(name, str(target))
        return copy

    def upload(self, draft: Path) -> None:
        """A file, or a folder. In a folder `run.json` goes last, so that a run is whole once it has one."""
        with self.opened() as (files, path):
            if draft.is_file():
                files.put_file(str(draft), path)
            for file in sorted(
                filter(Path.is_file, draft.rglob("*")), key=lambda file: file.name == "run.json"
            ):
                files.put_file(
                    str(file), f"{path.rstrip('/')}/{file.relative_to(draft).as_posix()}"
                )


Place = Path | Url


def place(given: PathLike | Url) -> Place:
    """A URL with a password is refused without being shown, so that the password reaches no config, run or message."""
    if isinstance(given, Url):
        return given
    text = str(given)
    if re.match(FLATTENED, text):
        text = text.replace(":/", "://", 1)
    if not re.match(SCHEME, text):
        return Path(given).expanduser()
    if re.search(SECRETS, text.partition("#")[0], re.IGNORECASE) or re.match(
        rf"{SCHEME}[^/@]*:[^/@]*#[^/@\s]*@", text
    ):
        raise InputError(
            f"a {text.partition(':')[0]} URL has a password or a key in it, which configs and runs would keep. "
            "Take it out, and set it in the environment: PGPASSWORD, or AWS_SECRET_ACCESS_KEY and the like."
        )
    return Path(text.removeprefix("file://")) if text.startswith("file://") else Url(text)


def local(given: PathLike, what: str) -> Path:
    """For a command that works on this machine's disk alone."""
    found = place(given)
    if isinstance(found, Url):
        raise InputError(f"{what} must be on this machine, and {found} is a URL.")
    return found


@contextmanager
def local_copy(source: Place) -> Iterator[Path]:
    """The path itself, or a download that lasts as long as the block."""
    if isinstance(source, Path):
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="playhead-") as folder:
        yield source.download(Path(folder))
