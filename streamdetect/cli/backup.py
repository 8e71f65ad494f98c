"""`streamdetect backup`."""

from pathlib import Path

import click

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command("backup")
@click.argument("target", type=_FOLDER)
@click.option(
    "--data-dir", type=_FOLDER, envvar="STREAMDETECT_DATA_DIR", default="streamdetect-data", show_default=True
)
def command(target: Path, data_dir: Path) -> None:
    """Copy a store to the new folder TARGET, even while it is in use. To restore, serve with --data-dir TARGET."""
    from streamdetect.store.database import back_up

    back_up(data_dir, target)
    click.echo(f"Copied {data_dir} to {target}")
