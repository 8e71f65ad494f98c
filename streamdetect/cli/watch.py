"""`streamdetect watch`."""

from contextlib import suppress

import click

from streamdetect.cli.remote import url_option


@click.command("watch")
@url_option
@click.option("--stream", help="Only this stream's alerts.")
@click.option("--after", type=click.IntRange(0), metavar="ID", help="Start after this alert; 0 shows all stored ones.")
@click.option("--json", "as_json", is_flag=True, help="Print each alert as a line of JSON.")
def command(url: str, stream: str | None, after: int | None, as_json: bool) -> None:
    """Print alerts as they are raised. If the connection breaks, it reconnects and misses none."""
    from streamdetect.cli.printing import print_alert
    from streamdetect.client import Client

    with Client(url, retry_for=3) as client, suppress(KeyboardInterrupt):
        alerts = client.subscribe(stream, after)
        click.echo(f"Watching {url}", err=True)
        for alert in alerts:
            print_alert(alert, as_json, with_stream=stream is None)
