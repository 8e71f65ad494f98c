"""`streamdetect scan`: the pipeline over a file, with no server."""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, cast

import click

from streamdetect.cli.reading import above_progress, reading_options, with_progress
from streamdetect.errors import InputError

if TYPE_CHECKING:
    from streamdetect.alerts import Alert
    from streamdetect.arrays import Ints
    from streamdetect.pipeline.result import Result
    from streamdetect.records import Batch
    from streamdetect.settings import StreamSettings


@click.command()
@click.argument("file")
@reading_options
@click.option("-o", "--output", metavar="FILE", help="Write each record's scores, as .csv, .ndjson or .parquet.")
@click.option("--json", "as_json", is_flag=True, help="Print each alert as a line of JSON.")
def command(file: str, settings: "StreamSettings", output: str | None, as_json: bool) -> None:
    """Score a file as the service would, and print the alerts.

    FILE is CSV, JSON, NDJSON, Parquet, Arrow or xlsx, compressed or not; - is standard input.
    """
    from streamdetect.cli.summary import Summary
    from streamdetect.pipeline import Pipeline
    from streamdetect.records.files.reader import open_records
    from streamdetect.records.writing.output import TableWriter
    from streamdetect.wording import counted

    _check_output(file, output)
    pipeline, summary = Pipeline(settings), Summary(settings)
    incidents = scored = 0
    layout: Batch | None = None
    with TableWriter(output) if output else nullcontext() as writer, open_records(file, settings) as records:
        for batch, rows in with_progress(records):
            result = pipeline.process(batch)
            summary.add(batch, rows)
            summary.advice.update(dict.fromkeys(result.advice))
            incidents += sum(alert["state"] == "open" for alert in result.alerts)
            scored += any((scores.score == scores.score).any() for scores in result.scores.values())
            if result.alerts:
                with above_progress():
                    _print_alerts(result, rows, as_json)
            if writer:
                layout = batch.take(slice(0)) if layout is None else layout
                writer.write(_score_columns(result, batch, rows, layout))
        if not pipeline.fields and not scored:
            texts = ", ".join(map(repr, records.schema.fields("text")[:12]))
            raise InputError("there is no numeric field to score" + (f"; these hold text: {texts}" if texts else ""))
    status = pipeline.status()
    counts = {"late": counted(status["late"], "row") if records.schema.time_field else ""}
    counts["invalid"] = counted(status["invalid"], "value") + " outside valid_range" if status["invalid"] else ""
    counts["skipped"] = counted(status["unscored"], "row") + " left unscored" if status["unscored"] else ""
    counts["found"] = counted(incidents, "incident") + (f" in {status['keys']:,} series" if status["keys"] > 1 else "")
    if not scored and status["warm_up_left"]:
        counts["found"] += f"; scores begin after {counted(status['warm_up_left'], 'more row')} of a series"
    summary.show(records.schema, records.notes, **counts)


def _check_output(file: str, output: str | None) -> None:
    from pathlib import Path

    if output == "-":
        raise InputError("standard output is for the alerts; give --output a file name")
    if output and Path(output).resolve() == Path(file).resolve():
        raise InputError("--output would overwrite the file that is being read")


def _print_alerts(result: "Result", rows: "Ints", as_json: bool) -> None:
    """Each alert with the row that raised it, and that row's identifiers and other text."""
    from streamdetect.cli.printing import print_alert

    for alert in result.alerts:
        row = int(rows[alert["seq"] - result.first_seq])
        if as_json:
            shown = {**alert, "row": row}
        else:
            context = [f"row {row}"] if alert["time"] else []
            context += [f"{name}={text[:40]}" for name, text in alert["labels"].items()]
            message = "; ".join(filter(None, [alert["message"], ", ".join(context[:5])]))
            shown = {**alert, "time": alert["time"] or f"row {row:<8}", "message": message}
        print_alert(cast("Alert", shown), as_json)


def _score_columns(result: "Result", batch: "Batch", rows: "Ints", layout: "Batch") -> dict[str, Any]:
    """The records' own columns, as far as the first batch had them, and then the scores."""
    import numpy as np

    from streamdetect.records.batch import NO_TEXT, NO_TIME, Text

    own: dict[str, Any] = {}
    if layout.times is not None:
        own["time"] = (np.full(len(batch), NO_TIME) if batch.times is None else batch.times).view("datetime64[us]")
    given: dict[str, Any] = {
        name: batch.texts.get(name) or Text(np.full(len(batch), NO_TEXT), []) for name in layout.texts
    }
    given |= dict(zip(layout.fields, batch.columns(layout.fields).T, strict=True))
    verdicts = {
        (part if len(result.scores) == 1 else f"{name}.{part}"): getattr(scores, part)
        for name, scores in result.scores.items()
        for part in ("score", "raw", "anomaly")
    }
    taken = {"row", *own, *verdicts}
    return {"row": rows} | own | {f"input.{n}" if n in taken else n: column for n, column in given.items()} | verdicts
