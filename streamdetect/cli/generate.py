"""`streamdetect generate`: a synthetic stream, with the truth about it."""

import json
from pathlib import Path

import click

from streamdetect.errors import InputError
from streamdetect.synthetic import SCENARIOS, generate

_CHUNK_ROWS = 100_000
_DESCRIPTIONS = "\n\n".join(f"{name}: {str(make.__doc__).splitlines()[0]}" for name, make in SCENARIOS.items())


@click.command(epilog=_DESCRIPTIONS)
@click.argument("scenario", type=click.Choice(list(SCENARIOS)), default="seasonal", metavar="[SCENARIO]")
@click.option("--rows", default=10_000, show_default=True, help="How many records to write.")
@click.option("--seed", default=0, show_default=True, help="The same seed gives the same stream.")
@click.option("-o", "--output", default="-", metavar="FILE", help=".csv, .ndjson or .parquet.  [default: print CSV]")
@click.option("--truth", metavar="FILE", help="Write the rows of the anomalies and changes as JSON, counted from 0.")
@click.option("--labels", is_flag=True, help="Add the columns is_anomaly and is_change to the records.")
def command(scenario: str, rows: int, seed: int, output: str, truth: str | None, labels: bool) -> None:
    """Write a synthetic stream with known anomalies and changes.

    The scenario is seasonal unless one of those below is given.
    """
    from streamdetect.records.writing.output import TableWriter

    if truth and Path(truth).resolve() == Path(output).resolve():
        raise InputError("--truth and --output name the same file")
    stream = generate(scenario, rows, seed)
    columns = stream.columns | (stream.labels if labels else {})
    with TableWriter(output) as writer:
        if truth:
            known = {"anomalies": stream.anomalies.tolist(), "changes": stream.changes.tolist()}
            Path(truth).write_text(json.dumps({"scenario": scenario, "rows": rows, "seed": seed, **known}) + "\n")
        for start in range(0, rows, _CHUNK_ROWS):
            writer.write({name: column[start : start + _CHUNK_ROWS] for name, column in columns.items()})
    counts = f"anomalies: {len(stream.anomalies):,}, changes: {len(stream.changes):,}"
    hint = "" if truth or labels else " (--truth or --labels says where)"
    click.echo(f"{scenario}: {rows:,} records; {counts}{hint}", err=True)
