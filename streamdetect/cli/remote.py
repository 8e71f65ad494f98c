"""What the commands that talk to a service share."""

import click

url_option = click.option(
    "--url",
    envvar="STREAMDETECT_URL",
    default="http://127.0.0.1:8000",
    show_default=True,
    help="The service. Its token comes from STREAMDETECT_TOKEN.",
)
speed_option = click.option(
    "--speed",
    type=click.FloatRange(0, min_open=True),
    help="Pace the records by their own times: 60 plays a minute in a second.",
)
