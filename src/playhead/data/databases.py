"""A table or a query in PostgreSQL, SQLite or DuckDB.

It is written as `DATABASE#TABLE` or `DATABASE#SELECT ...`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from playhead.base.errors import InputError
from playhead.base.files import require_file
from playhead.base.places import Place, Url, local_copy, place
from playhead.data.arrow import as_arrow

POSTGRES = r"postgres(ql)?:/"
FILE_SCHEME = r"(sqlite|duckdb):///"
"""As in SQLAlchemy, three slashes begin a relative path, and four an absolute one."""
FILE = r"[^#]*\.(db|sqlite3?|duckdb|ddb)(#|$)"

Query = Callable[[str], pa.Table]


@dataclass(frozen=True)
class Database:
    """A database, and the rows to read from it."""

    address: Place
    """A server's URL, or a database's file."""
    selection: str
    """A table's name, perhaps after its schema's and a dot; or a query."""

    @classmethod
    def named_by(cls, text: str) -> Self | None:
        """Return the database that a text names, or None if it names none."""
        if not re.match(f"{POSTGRES}|{FILE_SCHEME}|{FILE}", text, re.IGNORECASE):
            return None
        if re.match(POSTGRES, text):
            place(text)  # refuses a password now, since one with a # in it would be split below
        address, _, selection = text.partition("#")
        address = re.sub(f"^{FILE_SCHEME}", "", address)
        database = cls(place(address), selection.strip().rstrip("; \n"))
        if not database.selection:
            raise InputError(
                f"name a table or a query after the database, as {database.address}#plays."
            )
        return database

    def __str__(self) -> str:
        if isinstance(self.address, Url) or re.match(FILE, str(self.address), re.IGNORECASE):
            return f"{self.address}#{self.selection}"
        # Without a scheme, this file's name would not be read back as a database's.
        return f"sqlite:///{self.address}#{self.selection}"

    @property
    def is_query(self) -> bool:
        """Whether the selection is a query, and not a table's name."""
        return bool(re.match(r"\(|--|(select|with|from|values)\s", self.selection, re.IGNORECASE))

    def read(self, choose: Callable[[list[str]], list[str]]) -> tuple[list[str], pa.Table]:
        """Return the names of all its columns, and a table of those that `choose` picks from them.

        The connection cannot write.
        """
        if self.is_query:
            rows = f"({self.selection}\n) AS chosen"  # the line break ends a comment
        else:
            rows = ".".join(map(_quoted, self.selection.split(".")))
        with self._connected() as query:
            names = query(f"SELECT * FROM {rows} LIMIT 0").column_names
            chosen = ", ".join(map(_quoted, choose(names) or names[:1]))
            return names, query(f"SELECT {chosen} FROM {rows}")

    @contextmanager
    def _connected(self) -> Iterator[Query]:
        if re.match(POSTGRES, str(self.address)):
            with _postgres(str(self.address)) as query:
                yield query
            return
        with local_copy(self.address) as path:
            require_file(path)
            with path.open("rb") as file:
                is_sqlite = file.read(6) == b"SQLite"
            connect = _sqlite if is_sqlite else _duckdb
            with connect(path) as query:
                yield query


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def _reported(
    source: object, errors: Any, remedy: str = "Check the table or the query."
) -> Iterator[None]:
    """Turn a driver's `errors` into an InputError of one line."""
    try:
        yield
    except errors as error:
        problem = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{source} cannot be read: {problem}. {remedy}") from None


@contextmanager
def _postgres(url: str) -> Iterator[Query]:
    """libpq takes the password from PGPASSWORD or ~/.pgpass."""
    try:
        from adbc_driver_postgresql import dbapi
    except ImportError:
        raise InputError(
            f"{url} needs the postgres extra: pip install 'playhead[postgres]'."
        ) from None

    with _reported(url, dbapi.Error, "Check the address, and the password in PGPASSWORD."):
        connection = dbapi.connect(url)
    with _reported(url, (dbapi.Error, OSError)), closing(connection), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")

        def query(sql: str) -> pa.Table:
            cursor.execute(sql)
            return cursor.fetch_arrow_table()

        yield query


@contextmanager
def _sqlite(path: Path) -> Iterator[Query]:
    import sqlite3

    def query(sql: str) -> pa.Table:
        cursor = connection.execute(sql)
        names = [column[0] for column in cursor.description]
        rows = cursor.fetchall()
        return pa.table([as_arrow([row[i] for row in rows]) for i in range(len(names))], names)

    with (
        _reported(path, sqlite3.Error),
        closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection,
    ):
        yield query


@contextmanager
def _duckdb(path: Path) -> Iterator[Query]:
    import duckdb

    settings: dict[str, Any] = {"autoinstall_known_extensions": False}
    with (
        _reported(path, duckdb.Error),
        duckdb.connect(path, read_only=True, config=settings) as connection,
    ):
        yield lambda sql: pa.table(connection.sql(sql))
