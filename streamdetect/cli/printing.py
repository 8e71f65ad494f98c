"""Alerts on a terminal."""

import click
import msgspec

from streamdetect.alerts import Alert

_COLOURS = {"open": "red", "updated": "yellow", "resolved": "green"}


def printable(text: str) -> str:
    """Users' text, unable to move the cursor or start a line of its own."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_alert(alert: Alert, as_json: bool, *, with_stream: bool = False) -> None:
    if as_json:
        click.echo(msgspec.json.encode(alert).decode())
        return
    when = alert["time"] or f"record {alert['seq']:<8}"
    state = click.style(f"{alert['state']:<8}", fg=_COLOURS[alert["state"]])
    source = " ".join(filter(None, [alert["stream"] if with_stream else None, alert["key"], alert["detector"]]))
    score = "" if alert["score"] is None else f" (score {alert['score']:.1f})"
    click.echo(f"{when}  {state} {alert['kind']:<7}  {printable(f'[{source}] ' + alert['message'])}{score}")
