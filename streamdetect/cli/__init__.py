"""The `streamdetect` command. Each subcommand is `command` in the module of its name.

Only the one in use is imported, and it imports anything heavy inside its functions, so that `--help` is quick.
"""

import os
import sys
from importlib import import_module

import click

from streamdetect.errors import InputError

_COMMANDS = {
    "demo": "Serve, replay the household data, and show the alerts.",
    "serve": "Run the service.",
    "replay": "Post a file, or the household data, to a service.",
    "watch": "Follow a service's alerts.",
    "scan": "Score a file with no server.",
    "outliers": "Rank the rows of a table.",
    "report": "Write a page of charts and findings about a file.",
    "generate": "Write a stream with known anomalies.",
    "backup": "Copy a store, even while it is in use.",
    "spark": "Run the pipeline on Spark.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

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
