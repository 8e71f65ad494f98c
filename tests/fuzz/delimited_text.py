"""CSV through both readers, whole and in short blocks."""

from unittest.mock import patch

from streamdetect.records import body
from tests.fuzz import values
from tests.fuzz.common import SETTINGS, mutated, or_refusal, post, upload
from tests.records.test_any_input import WORDS

BITS = [bytes([code]) for code in b',;\t| "\r\n#\0\x1f\x0c\xe9'] + [b'""', b"\xef\xbb\xbf", b"\xc2\x85", b"```"]
NAMES = ["ts", "date", "time", "host", "id", "x", "y", "", "0", "1", '"a,b"', "# x", "(m)"]
ODD_LINES = ["", " ", "# remark", "Export", "sep=;", "sep=|", "```", "Total", ",,", '""', '"a\nb"']


def any_text(rng):
    makers = [values.any_time, values.iso_time, values.any_number, lambda rng: str(rng.randrange(100))]
    makers += [makers[-1], lambda rng: rng.choice("abc"), lambda rng: rng.choice(WORDS), lambda rng: '"a ""b"",\nc"']
    columns, separator = rng.choices(makers, k=rng.randint(1, 4)), rng.choice([*",,;\t| ", ", "])
    rows = [separator.join(make(rng) for make in columns) for _ in range(rng.randint(0, 4))] * rng.choice([1, 1, 20])
    lines = [separator.join(rng.choices(NAMES, k=len(columns))), *rows][rng.random() < 0.2 :]
    for _ in range(rng.choice([0, 0, 1, 3])):
        lines.insert(rng.choice([0, 1, len(lines), len(lines) // 2]), rng.choice(ODD_LINES + lines[:1]))
    end = rng.choice(["\n", "\n", "\r\n", "\r"])
    text = end.join(lines) + rng.choice([end, ""])
    return text.encode(rng.choice(["utf-8"] * 6 + ["utf-8-sig", "utf-16", "cp1252"]), "replace")


def table(rng):
    data, settings = mutated(rng, any_text(rng), BITS, rng.choice([0, 3])), rng.choice(SETTINGS)
    or_refusal(post, data, settings)
    or_refusal(upload, data, settings, 2**30, rng.choice([16, 200, 2**22]))
    with patch.object(body, "MAX_RECORD_BYTES", 200):
        or_refusal(post, data, settings)
