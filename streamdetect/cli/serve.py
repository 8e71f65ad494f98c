"""`streamdetect serve`."""

from pathlib import Path
from typing import Any

import click

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("serve")
@click.option(
    "--host", help="The address to listen on; any but loopback needs STREAMDETECT_TOKEN.  [default: 127.0.0.1]"
)
@click.option("--port", type=int, help="0 picks a free one.  [default: 8000]")
@click.option("--data-dir", type=click.Path(file_okay=False, path_type=Path), help="[default: streamdetect-data]")
@click.option("--config", type=_FILE, envvar="STREAMDETECT_CONFIG", help="A TOML file of settings and streams.")
@click.option("--tls-certificate", type=_FILE, help="Serve HTTPS with this PEM file.")
@click.option("--tls-key", type=_FILE, help="The certificate's key, if it is in a file of its own.")
def command(config: Path | None, **options: Any) -> None:
    """Run the service. Every setting can also come from a STREAMDETECT_* variable."""
    from streamdetect.settings.server import ServerSettings

    settings = ServerSettings.load(config, **options)

    from streamdetect.service.server import serve

    serve(settings)
