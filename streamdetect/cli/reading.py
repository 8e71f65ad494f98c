"""What the commands that read a file share: their options, the progress bar and the loading of a table."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from streamdetect.errors import InputError

if TYPE_CHECKING:
    from streamdetect.records.files.ordering import Numbered
    from streamdetect.records.files.reader import RecordFile
    from streamdetect.records.files.tables import Table
    from streamdetect.settings import StreamSettings

Command = Callable[..., None]

_SETTINGS = ("time_field", "timezone", "date_order", "decimal_mark", "key_field", "fields")


def _names(context: click.Context, option: click.Parameter, given: str | None) -> str | list[str] | None:
    if given is None:
        return None
    names = [name.strip() for name in given.split(",") if name.strip()]
    return names[0] if len(names) == 1 and option.name != "fields" else names


_READING_OPTIONS = (
    click.option("--settings", "settings_file", metavar="FILE", help="A stream's settings, as JSON or TOML."),
    click.option("--fields", metavar="A,B", callback=_names, help="The fields to score.  [default: all numeric]"),
    click.option("--key-field", metavar="A,B", callback=_names, help="What tells series apart; '' for nothing."),
    click.option("--time-field", metavar="A[,B]", callback=_names, help="The time, or a date and a time of day."),
    click.option("--timezone", metavar="ZONE", help="Of times without one, like Europe/Paris.  [default: UTC]"),
    click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read 01/02/2026."),
    click.option("--decimal-mark", type=click.Choice([".", ","]), help="How to read 1,234."),
)
_TABLE_OPTIONS = (
    click.option("--id", "id_field", metavar="FIELD", help="The column that names the file's rows."),
    click.option("--transpose", is_flag=True, help="The file has a column for each record and a row for each field."),
    click.option("--log2", is_flag=True, help="Take logarithms of the numbers first."),
)


def reading_options(command: Command) -> Command:
    """Give a command the options that say how to read a file. It receives them all as `settings`."""

    @functools.wraps(command)
    def with_settings(settings_file: str | None, **options: Any) -> None:
        from streamdetect.settings import StreamSettings

        given = {name: value for name in _SETTINGS if (value := options.pop(name)) is not None}
        command(settings=StreamSettings.read(_read_settings(settings_file) | given), **options)

    return _with_options(with_settings, _READING_OPTIONS)


def table_options(command: Command) -> Command:
    """Give a command `id_field`, `transpose` and `log2`."""
    return _with_options(command, _TABLE_OPTIONS)


def _with_options(command: Command, options: tuple[Callable[[Command], Command], ...]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def _read_settings(path: str | None) -> dict[str, Any]:
    import json
    import tomllib

    if path is None:
        return {}
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        is_json = path.lower().endswith(".json") or text.lstrip().startswith("{")
        settings = json.loads(text) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON or TOML: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f'{path} must hold one object, like {{"key_field": "host"}}')
    return settings


def with_progress(file: "RecordFile") -> Iterator["Numbered"]:
    """The file's batches, with a bar on a terminal."""
    if file.size is None or not sys.stderr.isatty():
        yield from file
        return
    from tqdm import tqdm

    with tqdm(unit=" rows", unit_scale=True, leave=False) as bar:
        for batch, rows in file:
            bar.total = file.expected_rows
            yield batch, rows
            bar.update(len(batch))


def above_progress() -> AbstractContextManager[object]:
    """Takes any bar off the screen while something is printed."""
    if not sys.stderr.isatty():
        return nullcontext()
    from tqdm import tqdm

    return cast(AbstractContextManager[object], tqdm.external_write_mode())


def load_table(path: str, settings: "StreamSettings", transpose: bool, id_field: str | None, log2: bool) -> "Table":
    """Read a whole file, and say on standard error what was understood."""
    from streamdetect.cli.summary import Summary
    from streamdetect.records.files.tables import read_table

    table = read_table(path, settings, transpose, id_field, log2)
    summary = Summary(settings, in_series=False)
    summary.add(table.batch, table.rows)
    summary.show(table.schema, table.notes)
    return table
