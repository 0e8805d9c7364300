"""The `diploid-mesh` command."""

import sys

import click

from diploid_mesh import __version__
from diploid_mesh.cli import (
    a2a,
    console,
    discovery,
    identity,
    memory,
    messages,
    registry,
    service,
    serving,
    setup,
    store,
    team,
    trust,
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="diploid-mesh")
def main() -> None:
    """Make an AI agent a peer on a signed mesh."""
    # Importing httpx loads its own command line, with rich and pygments, unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


for _module in (
    serving,
    service,
    messages,
    identity,
    trust,
    a2a,
    discovery,
    registry,
    console,
    memory,
    setup,
    team,
    store,
):
    for _command in _module.COMMANDS:
        main.add_command(_command)
