"""The `streamdetect` command. Each subcommand is `command` in the module of its name.

Those modules import anything heavy inside their functions, so that `--help` is quick.
"""

import os
import sys
from importlib import import_module

import click

from streamdetect.errors import InputError

_COMMANDS = ("demo", "serve", "replay", "watch", "scan", "outliers", "report", "generate", "backup", "spark")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except BrokenPipeError:
            # The reader, such as `head`, has seen enough. Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (InputError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="streamdetect")
def main() -> None:
    """Find anomalies and change points in streams of records."""
