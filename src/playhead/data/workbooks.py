"""One sheet of a workbook, as CSV text."""

import csv
import io
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from playhead.base.errors import InputError, nearest
from playhead.base.work import logger


def sheet_as_csv(path: Path, shown: str, name: str | None) -> str:
    """The sheet with that `name`, or else the first visible one."""
    book = CalamineWorkbook.from_path(path)
    if name is None:
        name = _first_visible(book, shown)
    elif name not in book.sheet_names:
        raise InputError(f"{shown} has no sheet {name!r}. {nearest(name, book.sheet_names)}")
    tells_merges = path.suffix.lower() != ".ods"
    sheet = book.get_sheet_by_name(name, load_merged_cells=tells_merges)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if tells_merges else ():
        for row in rows[
            top + 1 : bottom + 1
        ]:  # only the top cell holds what all the merged rows show
            if left < len(row):
                row[left] = rows[top][left]
    text = io.StringIO()
    csv.writer(text).writerows(map(_plain, row) for row in rows)
    return text.getvalue()


def _plain(cell: Any) -> Any:
    """A workbook holds every number as a float."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _first_visible(book: CalamineWorkbook, shown: str) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    first, *others = [
        sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible
    ] or book.sheet_names

    def first_row(name: str) -> list[Any]:
        return book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=1)

    filled = {name: row for name in others if (row := first_row(name))}
    if not filled:
        return first
    header = first_row(first)
    if twins := [name for name, row in filled.items() if row == header]:
        raise InputError(
            f"{shown}: the sheets {first} and {twins[0]} begin alike, so they may be parts of one table. "
            "Put the rows on one sheet, or name one in `sheet` (--sheet)."
        )
    logger.info("%s: reading the sheet %s, not %s (--sheet).", shown, first, ", ".join(filled))
    return first
