"""`streamdetect outliers`: a file's rows ranked by a whole-table method."""

import sys
import textwrap
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

import click

from streamdetect.cli.printing import printable
from streamdetect.cli.reading import Command, load_table, reading_options, table_options
from streamdetect.errors import InputError
from streamdetect.settings.analysis import METHODS_OF, AnalysisOptions
from streamdetect.wording import counted

if TYPE_CHECKING:
    from streamdetect.analysis import Ranking, Row
    from streamdetect.settings import StreamSettings

_TOP = 20
_FROM_READING = ("fields", "name_field")  # `--fields` and `--id`, which every command that reads a table has
_METAVARS = {
    "A,B": ("exclude", "novel", "groups"),
    "FILTER": ("where", "reference_where"),
    "TIME": ("since", "until"),
    "FIELD": ("label",),
}


def analysis_options(command: Command) -> Command:
    """Give a command `--reference` and an option for each of `AnalysisOptions`, to pass on to `rank_file`."""
    for name, field in reversed(AnalysisOptions.model_fields.items()):
        if name in _FROM_READING:
            continue
        flag = name.replace("_", "-")
        text = f"{', '.join(METHODS_OF[name])}: {field.description}" if name in METHODS_OF else str(field.description)
        words = [kind for kind in (field.annotation, *get_args(field.annotation)) if get_origin(kind) is Literal]
        metavar = next((metavar for metavar, names in _METAVARS.items() if name in names), "NUMBER")
        if field.default not in (None, ()):
            text += f"  [default: {flag if field.default is True else field.default}]"
        if field.annotation is bool:
            option = click.option(f"--{flag}/--no-{flag}", default=None, help=text)
        elif words:
            option = click.option(f"--{flag}", type=click.Choice(get_args(words[0])), help=text)
        else:
            option = click.option(f"--{flag}", metavar=metavar, multiple=field.default == (), help=text)
        command = option(command)
    return click.option("--reference", metavar="FILE", help="Normal rows to learn from, for ocsvm and molic.")(command)


def rank_file(
    file: str,
    settings: "StreamSettings",
    transpose: bool,
    id_field: str | None,
    log2: bool,
    reference: str | None,
    **given: Any,
) -> "Ranking":
    """Takes what `reading_options`, `table_options` and `analysis_options` pass."""
    from streamdetect.analysis import analyse

    given = {name: value for name, value in given.items() if value not in (None, ())}
    options = AnalysisOptions.read(given | {"fields": settings.fields})
    if file == reference == "-":
        raise InputError("standard input can hold the table or the reference, but not both")
    table = load_table(file, settings, transpose, id_field, log2)
    # Only a transposed reference needs the id, which then names its fields.
    normal = (
        load_table(reference, settings, transpose, id_field if transpose else None, log2).batch if reference else None
    )
    table.batch.evident_key = settings.key_fields or table.batch.evident_key
    with _showing_time(f"Ranking {len(table.batch):,} rows"):
        return analyse(table.batch, options.model_copy(update={"name_field": table.id_field}), normal, settings.zone)


@contextmanager
def _showing_time(work: str) -> Iterator[None]:
    """On a terminal, the time spent so far. The methods cannot tell how much is left."""
    from tqdm import tqdm

    done = threading.Event()

    def tick() -> None:
        with tqdm(desc=work, bar_format="{desc}: {elapsed}", leave=False, disable=None, delay=1, miniters=0) as clock:
            while not done.wait(0.5):
                clock.update(0)

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()


@click.command()
@click.argument("file")
@click.option("--top", type=click.IntRange(0), help=f"Rows to show; 0 for all.  [default: {_TOP}, or all with --json]")
@click.option("--flagged", is_flag=True, help="Show the outliers only, and all of them unless --top is given.")
@click.option("--json", "as_json", is_flag=True, help="Print each row as a line of JSON.")
@analysis_options
@reading_options
@table_options
def command(file: str, top: int | None, flagged: bool, as_json: bool, **options: Any) -> None:
    """Rank the rows of a file, strangest first.

    FILE is CSV, JSON, NDJSON, Parquet, Arrow or xlsx, compressed or not; - is standard input. Rows count from 1.
    """
    import msgspec

    ranking = rank_file(file, **options)
    summary = ranking.summary()
    available = summary["flagged"] if flagged else len(ranking)
    count = min(available, (_TOP if top is None and not (as_json or flagged) else top) or available)
    if as_json:
        for line in _explanation(summary):
            click.echo(printable(line), err=True)
        sys.stdout.buffer.writelines(msgspec.json.encode(row) + b"\n" for row in ranking.rows(count))
        sys.stdout.buffer.flush()
        return
    print_ranking(summary, ranking.rows(count))
    if summary["flagged"] > count:
        click.echo(f"{summary['flagged'] - count:,} more are flagged; --flagged shows them all.")


def print_ranking(summary: Mapping[str, Any], rows: Iterable["Row"]) -> None:
    """`summary` and `rows` come from a `Ranking`, or from the service's reply, which holds both."""
    for line in _explanation(summary):
        click.echo(printable(line))
    cells = [{title: printable(text) for title, text in _cells(row).items()} for row in rows]
    if not cells:
        return
    widths = {title: max(len(each[title]) for each in cells) for title in cells[0]}
    widths = {title: max(width, len(title)) for title, width in widths.items() if width}

    def aligned(texts: Mapping[str, str]) -> str:
        padded = (f"{texts[title]:{'>' if title in ('row', 'score') else '<'}{widths[title]}}" for title in widths)
        return "  ".join(padded).rstrip()

    click.secho("\n" + aligned({title: title for title in widths}), bold=True)
    for each in cells:
        click.secho(aligned(each), dim=not each["flag"])


def _explanation(summary: Mapping[str, Any]) -> Iterable[str]:
    from streamdetect.analysis.wording import figure

    details = dict(summary["details"])
    curve, cliques = details.pop("curve", []), details.pop("cliques", None)
    width = len(summary["fields"])
    yield (
        f"{summary['method']} flags {summary['flagged']:,} of {summary['analysed']:,} rows, "
        f"on {counted(width, 'field')}, with scores above {figure(summary['threshold'])}."
    )
    if details:
        yield "Fit: " + ", ".join(f"{name.replace('_', ' ')} {figure(value)}" for name, value in details.items()) + "."
    if linked := [" + ".join(clique) for clique in cliques or () if len(clique) > 1]:
        yield from textwrap.wrap(f"The graph's cliques: {'; '.join(linked)}.", 120, subsequent_indent="  ")
    yield from summary["notes"]
    if curve:
        yield ""
        yield "  nu  normal accepted  novel rejected  support vectors"
    for point in curve:
        nu, normal, novel, vectors = point.values()
        yield f"{nu:4.2f}  {normal:15.1%}  {novel:14.1%}  {vectors:15,}" + "  chosen" * (nu == details["nu"])


def _cells(row: "Row") -> dict[str, str]:
    from streamdetect.analysis.wording import figure, reason

    return {
        "row": str(row["row"]),
        "score": figure(row["score"]),
        "p-value": f"{row['p_value']:.2g}" if "p_value" in row else "",
        "flag": "outlier" if row["outlier"] else "",
        "name": (row["name"] or "")[:60],
        "time": row["time"] or "",
        "why": reason(row),
    }
