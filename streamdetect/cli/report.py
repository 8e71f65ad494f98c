"""`streamdetect report`: a file's outliers and incidents as one HTML page."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from streamdetect.cli.outliers import analysis_options, rank_file
from streamdetect.cli.reading import reading_options, table_options, with_progress
from streamdetect.errors import InputError

if TYPE_CHECKING:
    from streamdetect.settings import StreamSettings


@click.command("report")
@click.argument("file")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="[default: NAME-report.html]")
@click.option("--plot", metavar="X,Y", help="The regression plot's fields.  [default: the best correlated]")
@click.option("--top", type=click.IntRange(1, 5_000), default=50, show_default=True, help="Ranked rows to list.")
@click.option(
    "--timeline/--no-timeline",
    default=None,
    help="Also score the rows in order, as scan does.  [default: if they have times, or only one field]",
)
@analysis_options
@reading_options
@table_options
def command(
    file: str,
    output: Path | None,
    plot: str | None,
    top: int,
    timeline: bool | None,
    settings: "StreamSettings",
    **options: Any,
) -> None:
    """Write a report with charts, which opens in a browser without a network.

    FILE is CSV, JSON, NDJSON, Parquet, Arrow or xlsx, compressed or not; - is standard input.
    """
    from streamdetect.records.files.reader import open_records
    from streamdetect.report.page import page
    from streamdetect.report.series import scan_series

    title = "standard input" if file == "-" else Path(file).name
    output = output or Path(f"{'stdin' if file == '-' else title.partition('.')[0]}-report.html")
    pair = None if plot is None else [name.strip() for name in plot.split(",")]
    _check(output, [file, options["reference"]], pair, bool(timeline and options["transpose"]))
    with _rereadable(file) as path:
        ranking = rank_file(path, settings, **options)
        if timeline is None:
            in_order = len(ranking.fields) == 1 or any(row["time"] for row in ranking.top())
            timeline = in_order and ranking.method != "molic" and not options["transpose"]
        series = None
        if timeline:
            with open_records(path, settings) as records:
                series = scan_series((batch for batch, _ in with_progress(records)), settings)
    output.write_text(page(title, ranking, series, top, pair, settings.zone), encoding="utf-8", errors="replace")
    click.echo(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB).")


def _check(output: Path, inputs: list[str | None], pair: list[str] | None, transposed_timeline: bool) -> None:
    if any(name and Path(name).resolve() == output.resolve() for name in inputs):
        raise InputError("--output would overwrite the file that is being read")
    if not output.parent.is_dir():
        raise InputError(f"there is no folder {output.parent} to write the report in")
    if pair is not None and not len(pair) == len(set(pair)) == 2:
        raise InputError("--plot takes two different fields, like cpu,mem")
    if transposed_timeline:
        raise InputError("--timeline reads the file's rows in order, so it does not go with --transpose")


@contextmanager
def _rereadable(file: str) -> Iterator[str]:
    """The ranking and the timeline each read the file, which a pipe would allow only once."""
    if file != "-" and not Path(file).is_fifo():
        yield file
        return
    with TemporaryDirectory() as folder:
        copy = Path(folder) / "input"
        with copy.open("wb") as target, sys.stdin.buffer if file == "-" else Path(file).open("rb") as source:
            shutil.copyfileobj(source, target)
        yield str(copy)
