"""The rows of an Excel workbook."""

import warnings
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

import openpyxl

from streamdetect.errors import InputError
from streamdetect.wording import quoted

_MAX_ROWS = 2**20  # as in Excel


def first_sheet(file: IO[bytes], notes: list[str]) -> Iterator[list[Any]]:
    """The rows of the first visible sheet that holds numbers, from its first column in use."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it does not know
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs write wrong ones
        sheet = next((sheet for sheet in sheets if _has_numbers(sheet)), sheets[0])
        note = f"read the sheet {quoted(sheet.title)}, one of {len(sheets)}"
        if len(sheets) > 1 and note not in notes:
            notes.append(note)
        rows = islice(sheet.values, _MAX_ROWS)
        top = list(islice(rows, 100))
        used = [column for row in top for column, cell in enumerate(row) if cell is not None] or [0]
        left, right = min(used), max(used) + 1
        for row in chain(top, rows):
            yield [*row[left:], *[None] * (right - max(len(row), left))]
    except Exception as error:  # openpyxl lets through whatever its XML gives rise to
        raise InputError(f"not a valid workbook: {quoted(error)}", "invalid_format", status=400) from None


def _has_numbers(sheet: Any) -> bool:
    return sum(any(isinstance(cell, int | float) for cell in row) for row in islice(sheet.values, 100)) > 1
