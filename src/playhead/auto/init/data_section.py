"""The `data` section that `init` writes: the files, the roles of the columns, and the joins."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from playhead.auto.document import Document, Entry
from playhead.auto.survey import Survey
from playhead.base.files import atomic
from playhead.base.places import Place
from playhead.data.settings import Join, is_frame, relative_to
from playhead.data.tables import Table


class InputFiles:
    """The names by which a config finds its inputs. A frame gets a Parquet file beside it."""

    def __init__(self, config_file: Place | None) -> None:
        self._config_file = config_file
        self._frames: dict[Place, Table] = {}

    def name(self, source: Any, table: Table, role: str) -> Any:
        """Return what the config calls a source: the source itself, if no config is written.

        `table` is what was read from it, and `role`, such as `train`, goes into a frame's name.
        """
        if self._config_file is None:
            return source
        folder = self._config_file.parent
        if is_frame(source):
            stem = self._config_file.name.removesuffix(self._config_file.suffix)
            source = folder / f"{stem}.{role}.parquet"
            self._frames[source] = table
        return relative_to(source, folder)

    def save_frames(self, force: bool) -> None:
        """Write the frames that have been named. With `force`, replace files that exist."""
        for path, table in self._frames.items():
            columns = {name: table.cells(name).values for name in table.arrow.column_names}
            with atomic(path, force) as file:
                pq.write_table(pa.table(columns), file)


def put_data_section(
    document: Document, survey: Survey, files: InputFiles, train: Any, test: Any
) -> None:
    """Write the `data` section, with the survey's reason for each role and each join."""
    document.put(["data", "train"], files.name(train, survey.train, "train"))
    if survey.test is not None:
        document.put(["data", "test"], files.name(test, survey.test, "test"))
    _put_roles(document, ["data"], survey)
    for number, (join, reason) in enumerate(survey.joins):
        file = files.name(join.file, survey.side_tables[number], f"join{number}")
        document.append(["data", "joins"], _join_entry(join, number, file), reason)
    for number, log in enumerate(survey.logs):
        path = ["data", "logs", log.name]
        document.put([*path, "file"], files.name(log.source, log.survey.train, f"log{number}"))
        if "user" not in log.survey.roles:
            document.put([*path, "user"], [], "It has no column for the user.")
        _put_roles(document, path, log.survey)


def _put_roles(document: Document, path: list[str], survey: Survey) -> None:
    for role, value in survey.roles.items():
        if role == "target" and survey.choices.forecast:
            continue
        if role == "user" and len(value) == 1:
            value = value[0]
        document.put([*path, role], value, survey.reasons.get(role, ""))
    if survey.formats:
        document.put([*path, "formats"], survey.formats)


def _join_entry(join: Join, number: int, file: Any) -> Entry:
    has_same_names = all(in_log == in_side for in_log, in_side in join.by.items())
    entry = {"file": file, "by": list(join.by) if has_same_names else join.by}
    if join.as_of:
        entry["as_of"] = join.as_of
    if join.name or is_frame(join.file):
        entry["name"] = join.label(number)
    return entry
