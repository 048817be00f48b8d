"""One sheet of a workbook, as CSV text."""

import csv
import io
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from playhead.base.errors import InputError, nearest
from playhead.base.work import logger


def sheet_as_csv(path: Path, shown: str, name: str | None) -> str:
    """Return the sheet with that `name`, or the first visible one. Messages say `shown`."""
    book = CalamineWorkbook.from_path(path)
    if name is None:
        name = _first_visible(book, shown)
    elif name not in book.sheet_names:
        raise InputError(f"{shown} has no sheet {name!r}. {nearest(name, book.sheet_names)}")
    has_merged_cells = path.suffix.lower() != ".ods"  # the library cannot tell them there
    sheet = book.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
    rows = sheet.to_python(skip_empty_area=False)
    if has_merged_cells:
        _fill_merged_rows(rows, sheet.merged_cell_ranges)
    text = io.StringIO()
    csv.writer(text).writerows(map(_plain, row) for row in rows)
    return text.getvalue()


def _fill_merged_rows(rows: list[list[Any]], ranges: Any) -> None:
    """Copy down the top cell of each merged range, which alone holds what all its rows show."""
    for (top, left), (bottom, _) in ranges:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]


def _plain(cell: Any) -> Any:
    """A workbook holds every number as a float."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _first_visible(book: CalamineWorkbook, shown: str) -> str:
    """Return the first visible sheet's name, unless another seems to continue its table."""
    visible = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    first, *others = visible or book.sheet_names

    def first_row(name: str) -> list[Any]:
        return book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=1)

    filled = {name: row for name in others if (row := first_row(name))}
    if not filled:
        return first
    header = first_row(first)
    alike = [name for name, row in filled.items() if row == header]
    if alike:
        raise InputError(
            f"{shown}: the sheets {first} and {alike[0]} begin alike, so they may be parts of one "
            "table. Put the rows on one sheet, or name one in `sheet` (--sheet)."
        )
    logger.info("%s: reading the sheet %s, not %s (--sheet).", shown, first, ", ".join(filled))
    return first
