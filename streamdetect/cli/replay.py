"""`streamdetect replay`."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamdetect.cli.reading import reading_options, with_progress
from streamdetect.cli.remote import speed_option, url_option
from streamdetect.errors import InputError

if TYPE_CHECKING:
    from streamdetect.client import Client
    from streamdetect.records import Batch
    from streamdetect.settings import StreamSettings

_REQUEST_CELLS = 131_072
_PACE_SECONDS = 0.1
_PATIENCE_SECONDS = 300.0  # long enough for the service to be restarted in the middle of a replay


@click.command("replay")
@click.argument("file")
@url_option
@click.option("--stream", help="[default: the file's name]")
@speed_option
@click.option("--full", is_flag=True, help="With 'household': all four years, downloaded once (20 MB).")
@reading_options
def command(
    file: str, url: str, stream: str | None, speed: float | None, full: bool, settings: "StreamSettings"
) -> None:
    """Post FILE to a service as backfill, oldest record first. 'household' is the bundled power data.

    Settings given here are added to the stream's own.
    """
    from streamdetect import household
    from streamdetect.client import Client

    stream = stream or ("stdin" if file == "-" else Path(file).name.partition(".")[0])
    if file == "household":
        file = str(household.whole_file() if full else household.SLICE)
    elif full:
        raise InputError("--full goes with 'household'")
    with Client(url, retry_for=3) as probe:
        probe.request("GET", "/healthz")
    with Client(url, retry_for=_PATIENCE_SECONDS) as client:
        replay(client, stream, file, _settle(client, stream, settings), speed)


def replay(client: "Client", stream: str, file: str, settings: "StreamSettings", speed: float | None) -> None:
    from streamdetect.cli.summary import Summary
    from streamdetect.records.batch import pieces
    from streamdetect.records.files.reader import open_records
    from streamdetect.records.writing.bodies import ARROW
    from streamdetect.records.writing.export import to_arrow
    from streamdetect.wording import counted

    summary, accepted, incidents = Summary(settings), 0, 0
    with open_records(file, settings) as records:

        def batches() -> Iterator["Batch"]:
            for batch, rows in with_progress(records):
                summary.add(batch, rows)
                yield from pieces(batch, max(_REQUEST_CELLS // (len(batch.fields) + len(batch.texts) + 1), 1))

        for batch in _paced(batches(), speed) if speed else batches():
            reply = client.post_body(stream, to_arrow(batch, records.schema), ARROW, backfill=True)
            accepted += reply["accepted"]
            incidents += sum(alert["state"] == "open" for alert in reply["alerts"])
    posted = f"{counted(accepted, 'record')} accepted by stream {stream!r}"
    summary.show(records.schema, records.notes, posted=posted, found=counted(incidents, "incident"))


def _settle(client: "Client", stream: str, given: "StreamSettings") -> "StreamSettings":
    """The settings to read the file by: the stream's, after adding those that were given."""
    try:
        current = client.settings(stream)
    except InputError as error:
        if error.status != 403:
            raise
        click.echo("This token cannot read the stream's settings; reading the file by the options alone.", err=True)
        return given
    wanted = current.read(dict(current) | {name: getattr(given, name) for name in given.model_fields_set})
    if wanted != current:
        client.configure(stream, wanted)
    return wanted


def _paced(batches: Iterable["Batch"], speed: float) -> Iterator["Batch"]:
    import numpy as np

    from streamdetect.records.batch import NO_TIME

    began, origin = time.monotonic(), NO_TIME
    for batch in batches:
        if batch.times is None:
            raise InputError("--speed needs records with times")
        times = np.maximum.accumulate(batch.times)
        if origin == NO_TIME:
            origin = int(times.min(where=times != NO_TIME, initial=times[-1]))
        due = began + (np.maximum(times, origin) - origin) / 1e6 / speed
        sent = 0
        while sent < len(batch):
            time.sleep(max(due[sent] - time.monotonic(), 0) + _PACE_SECONDS * (sent > 0))
            ready = max(int(due.searchsorted(time.monotonic(), "right")), sent + 1)
            yield batch.take(slice(sent, ready))
            sent = ready
