"""CSV and its relatives as columns of text."""

import re
from collections.abc import Collection, Iterator, Sized
from contextlib import suppress

from streamdetect.records.columns import ARROW_PAYS_FROM, CHUNK_RECORDS, Column, Columns, RecordError, as_list
from streamdetect.records.formats.layout import SPACES, Layout, find_layout, is_remark, split_rows
from streamdetect.records.formats.text import open_quote
from streamdetect.records.schema import DecimalMark
from streamdetect.wording import counted

_TOTAL = re.compile(r"\s*(?:(?:grand |sub)?totals?|sum|summe|gesamt|average|mean):?\s*", re.IGNORECASE).fullmatch
_LINE_END = re.compile(rb"\r\n?|\n")
# In a text field the words for a missing value are kept, since NA is also a region. These never mean anything else.
_NULLS = ["", "?"]
_CHUNK_CELLS = 2**18  # that are Python objects at once


class DelimitedText:
    """Reads one text, a block of whole lines at a time."""

    def __init__(self, max_fields: int, known: Collection[str] = (), *, pad_short_rows: bool) -> None:
        self.layout: Layout | None = None
        self.notes: list[str] = []
        self._max_fields = max_fields
        self._known = known
        self._pad_short_rows = pad_short_rows

    def read(self, block: bytes, wanted: Collection[str] | None = None) -> Iterator[Columns]:
        """The records in the next block. Only the `wanted` columns are sure to be there."""
        if self.layout is None:
            if b"\n" not in block[:-1]:
                block = block.replace(b"\r", b"\n")
            self.layout = find_layout(block, self._known, self._max_fields)
            self.notes += self.layout.notes
            block = _without_lines(block, self.layout.skipped_lines)
        layout = self.layout
        lines = block.count(b"\n", 0, 2**16)
        likely_mark: DecimalMark | None = "." if layout.separator == "," else None
        named = None
        if (lines >= ARROW_PAYS_FROM or len(block) > 2**16) and layout.separator != SPACES and layout.names:
            named = _split_with_arrow(block, layout, wanted)
        if named is None:
            rows: list[list[str]] = []
            most = max(_CHUNK_CELLS // max(len(layout.names), 1), CHUNK_RECORDS)
            for cells in self._split_line_by_line(block, layout, rows):
                if len(rows) == most:
                    yield Columns(_by_column(rows, layout), most, likely_mark=likely_mark)
                    rows.clear()
                rows.append(cells)
            named = _by_column(rows, layout)
        length = len(next(iter(named.values()), ()))
        if open_quote(block) is not None:
            raise RecordError(max(length - 1, 0), None, "a quote is never closed", "invalid_csv", 400)
        if length and layout.typed_first_column and _TOTAL(as_list(named[layout.names[0]][-1:])[0] or ""):
            self._note("skipped a row of totals")
            named, length = {name: column[:-1] for name, column in named.items()}, length - 1
        yield Columns(named, length, likely_mark=likely_mark)

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _split_line_by_line(self, block: bytes, layout: Layout, rows: Sized) -> Iterator[list[str]]:
        """Each record's cells. An error counts from the `rows` that the caller has not passed on yet."""
        width = len(layout.names)
        # In a single column, "" is how a missing value differs from a blank line.
        missing = [""] if width == 1 and b'""' in block else None
        for cells, _, _ in split_rows(block.decode(), layout.separator):
            if not any(map(str.strip, cells)) and cells != missing:
                continue
            if cells == layout.header or (len(cells) < max(width, 2) and is_remark(cells) and cells[0][-1] not in "!?"):
                self._note("skipped remarks or repeated headers between the records")
                continue
            if any(map(str.strip, cells[width:])) or (len(cells) < width and not self._pad_short_rows):
                cause = f"it has {counted(len(cells), 'cell')}, but the table has {width}"
                raise RecordError(len(rows), None, cause, "invalid_csv", 400)
            if len(cells) < width:
                self._note("some rows are short; their last fields count as missing")
            yield cells if len(cells) == width else (cells + [""] * width)[:width]


def _by_column(rows: list[list[str]], layout: Layout) -> dict[str, Column]:
    return {name: ["" if row[at] == "?" else row[at] for row in rows] for at, name in enumerate(layout.names)}


def _without_lines(block: bytes, count: int) -> bytes:
    position = 0
    for _ in range(count):
        end = _LINE_END.search(block, position)
        position = end.end() if end else len(block)
    return block[position:]


def _split_with_arrow(block: bytes, layout: Layout, wanted: Collection[str] | None) -> dict[str, Column] | None:
    """None unless every line is a plain record, which is the usual case and the fast one."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv

    if b'"' in block and (layout.separator + ' "').encode() in block:
        return None
    kept = [name for name in layout.names if wanted is None or name in wanted or name == layout.names[0]]
    with suppress(pa.ArrowInvalid):
        table = csv.read_csv(
            pa.py_buffer(block),
            csv.ReadOptions(column_names=layout.names, use_threads=False, block_size=len(block) + 1),
            csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
            csv.ConvertOptions(
                column_types=dict.fromkeys(kept, pa.string()),
                include_columns=kept,
                null_values=_NULLS,
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        named = {name: table[name].chunk(0) if table[name].num_chunks == 1 else None for name in kept}
        first = named[kept[0]]
        if first is None:
            return None
        # A blank row or a repeated header shows in the first cell.
        suspect = first.null_count or pc.any(pc.ascii_is_space(first)).as_py()
        if suspect and re.search(rb'(?m)^(?:[ \t,;|]|"")++\r?$', block):
            return None
        if layout.header and layout.header[0] and pc.any(pc.starts_with(first, layout.header[0])).as_py():
            return None if layout.separator.join(layout.header).encode() in block else named
        return named
    return None
