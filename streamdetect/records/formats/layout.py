"""Finding the table in delimited text: its separator, its header and its first record."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from streamdetect.errors import InputError
from streamdetect.records.columns import check_size, field_names, is_missing
from streamdetect.records.schema import names
from streamdetect.records.values import dates
from streamdetect.records.values.numbers import is_number
from streamdetect.wording import counted

SPACES = " "  # as a separator: any run of them
ONE_COLUMN = "\x1f"
_SEPARATORS = "\t;|,"  # a comma last, since it may be a decimal mark under any of the others
_SAMPLE_ROWS = 120
_SAMPLE_COLUMNS = 24
_SAMPLE_BYTES = 2**18
_COMMA_NUMBER = re.compile(r"[-+]?\d[\d.]*(,\d[\d,.]*)?").fullmatch


class _Row(NamedTuple):
    cells: list[str]
    start: int  # in lines
    end: int


@dataclass
class Layout:
    separator: str
    names: list[str]
    skipped_lines: int  # before the first record
    header: list[str] | None
    typed_first_column: bool = False  # it holds numbers or times, so a word there is no record's own
    notes: list[str] = field(default_factory=list)


def split_rows(text: str, separator: str) -> Iterator[_Row]:
    if separator == SPACES:
        text = re.sub(r"(?m)^ +| +(?=\r?$)", "", re.sub(r"[ \t]+", " ", text))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            yield _Row(cells, start, reader.line_num)
            start = reader.line_num
    except csv.Error as error:
        raise InputError(f"not valid CSV: {error}; is a quote left open?", "invalid_csv", status=400) from None


def is_remark(cells: list[str]) -> bool:
    return cells[0].startswith(("#", "//", "```")) and not is_missing(cells[0])


def find_layout(block: bytes, known: Collection[str], max_fields: int) -> Layout:
    """The layout of a text that begins with `block`. A first line of `known` fields needs no more looking into."""
    first_line = block[: block.find(b"\n") + 1 or None]
    check_size(1, max(map(first_line.count, _SEPARATORS.encode())), max_fields)
    for separator in _SEPARATORS if known else "":
        cells = first_line.decode().strip().split(separator)
        if len(cells) > 1 and all(cell in known for cell in cells):
            return Layout(separator, field_names(cells), 1, cells)
    text = block[: block.find(b"\n", max(_SAMPLE_BYTES, 12 * len(first_line))) + 1 or None].decode()
    told = re.match(r'"?sep=([^\w\s"]|\t)"?[,;]*\r?\n', text[:20], re.ASCII)
    separator = told[1] if told and told[1].isascii() else _find_separator(text)
    rows = _sample(text, separator)[bool(told) :]
    if not rows:
        return Layout(separator, [], text.count("\n") + 1, None)
    width = _usual_width(rows)[0]
    check_size(1, width, max_fields)
    return _find_header(rows, width, separator)


def _sample(text: str, separator: str) -> list[_Row]:
    rows = (row for row in split_rows(text, separator) if any(map(str.strip, row.cells)))
    return [row for row in islice(rows, _SAMPLE_ROWS) if not row.cells[0].startswith("```")]


def _usual_width(rows: list[_Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it. Later rows count for more than titles."""
    weights: Counter[int] = Counter()
    for position, row in enumerate(rows):
        weights[len(row.cells)] += 0 if is_remark(row.cells) and len(row.cells) == 1 else len(rows) + position
    width, weight = weights.most_common(1)[0] if rows else (0, 0)
    return width, weight / max(weights.total(), 1)


def _find_separator(text: str) -> str:
    shares = {}
    for separator in _SEPARATORS:
        if separator in text:
            width, share = _usual_width(_sample(text, separator))
            if width > 1:
                shares[separator] = share
    if not shares:
        rows = _sample(text, SPACES)
        width, share = _usual_width(rows)
        spaced = width > 1 and share > 0.9 and any(map(is_number, rows[-1].cells))
        return SPACES if spaced and not is_number(" ".join(rows[-1].cells)) else ONE_COLUMN
    best = next(separator for separator, share in shares.items() if share >= 0.9 * max(shares.values()))
    if best == ",":
        title, *lines = text[:4096].split()[:-1] or [""]
        if "," not in title and lines and all(_COMMA_NUMBER(line) or is_missing(line) for line in lines):
            return ONE_COLUMN
    return best


def _is_time(cell: str) -> bool:
    return dates.is_date(cell) or dates.is_clock(cell)


def _column_tests(rows: list[_Row], width: int) -> dict[int, Callable[[str], bool]]:
    """For each column that holds numbers or times in the later rows, the test that its cells pass."""
    later = [row.cells for row in rows[len(rows) // 2 :] if len(row.cells) == width][-15:]
    tests: dict[int, Callable[[str], bool]] = {}
    for column in range(min(width, _SAMPLE_COLUMNS)):
        cells = [row[column] for row in later if not is_missing(row[column])]
        for test in (is_number, _is_time):
            if cells and 2 * sum(map(test, cells)) >= len(cells):
                tests.setdefault(column, test)
    return tests


def _find_header(rows: list[_Row], width: int, separator: str) -> Layout:
    tests = _column_tests(rows, width)
    lacks_first = any(row.cells[-1].strip() for row in rows if len(row.cells) == width)

    def padded(row: _Row) -> list[str]:
        cells = ["", *row.cells] if len(row.cells) == width - 1 and lacks_first else row.cells
        return [cell.strip() for cell in cells] + [""] * (width - len(cells))

    def fits(row: _Row) -> list[bool]:
        cells = padded(row)
        return [test(cells[column]) for column, test in tests.items() if not is_missing(cells[column])]

    wide = [row for row in rows if len(row.cells) >= width - 1 and not any(padded(row)[width:])]
    wide = [row for row in wide if len(row.cells) > 1 or not is_remark(row.cells)] or rows
    start = next((at for at, row in enumerate(wide) if len(row.cells) >= width and all(fits(row) or [False])), None)
    header: _Row | None
    units: list[_Row]
    if start is None:  # all text, or no record yet
        header = max(wide[:10], key=lambda row: min(sum(map(bool, padded(row))), width - 1))
        units = []
    elif start == 0 or _is_numbered_header(padded(wide[0]), len(wide[0].cells) < width, tests):
        header, units = wide[0] if _is_numbered_header(padded(wide[0]), len(wide[0].cells) < width, tests) else None, []
    else:
        wordy = [row for row in wide[:start] if fits(row) and not any(fits(row))]
        header, units = _pick_header(wordy, padded, len(tests))
        if header is None and not is_missing(padded(wide[0])[0]) and fits(wide[0]).count(False) > 1:
            header = wide[0]
    if header is None:
        generated = [f"column_{n}" for n in range(1, width + 1)]
        layout = Layout(separator, generated, wide[0].start, None, 0 in tests, ["there is no header"])
    else:
        cells = padded(header)[:width]
        cells[0] = cells[0].removeprefix("# ")
        layout = Layout(separator, field_names(cells), (units or [header])[-1].end, header.cells, 0 in tests)
    if above := sum(row.start < (header or wide[0]).start for row in rows):
        layout.notes.append(f"skipped {counted(above, 'line')} above the table")
    if units:
        layout.notes.append(f"skipped line {units[0].end}, taken for units")
    return layout


def _is_numbered_header(cells: list[str], short: bool, tests: dict[int, Callable[[str], bool]]) -> bool:
    """Whether a first row is a header although it looks like a record, as `0,1,2` and `gene,1,2` do."""
    if len(cells) < 2 or not all(map(is_number, cells[1:])) or not all(cells[1:]) or len(set(cells)) < len(cells):
        return False
    if cells == list(map(str, range(len(cells)))) or cells == ["", *map(str, range(len(cells) - 1))]:
        return True
    if len(cells) < 3:
        return names.time_rank(cells[0]) is not None
    titled = names.is_label(cells[0]) or names.is_identifier(cells[0]) or names.time_rank(cells[0]) is not None
    return short or (titled and not (0 in tests and is_missing(cells[0])))


def _pick_header(
    wordy: list[_Row], padded: Callable[[_Row], list[str]], typed_columns: int
) -> tuple[_Row | None, list[_Row]]:
    """The names among the rows of words above the records, and the rows of units below them."""
    if not wordy:
        return None, []

    def merit(row: _Row) -> tuple[int, bool, int]:
        cells = padded(row)
        adjoins = wordy[-1].start - row.start == len(wordy) - 1 - wordy.index(row)
        named = {cell for cell in cells if cell and cell[0] not in "(["}
        return len(named) + (not cells[0]), any(names.time_rank(cell) is not None for cell in cells), adjoins

    header = max(wordy, key=merit)
    below = [row for row in wordy if row.start == header.end]
    if below and not padded(header)[0] and padded(below[0])[0]:  # it has a name, as a matrix's row of classes does
        return header, []
    # Under a lone measurement, a word is more likely a stray than a unit.
    if below and (typed_columns > 1 or any(cell.startswith(("(", "[")) for cell in padded(below[0]))):
        return header, below
    return header, []
