"""The options, settings and error handling that every command has."""

import asyncio
import dataclasses
import functools
import json
import sys
from collections.abc import Callable, Coroutine, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from diploid_mesh import logs, settings
from diploid_mesh.errors import MeshError
from diploid_mesh.loop_thread import new_loop
from diploid_mesh.protocol.wire import MAX_REQUEST_BYTES
from diploid_mesh.runtime import open_peer
from diploid_mesh.text import printable

Body = Callable[..., Coroutine[Any, Any, None]]
Callback = Callable[..., None]

#: Fitting a row to the terminal takes some milliseconds.
_MOST_ROWS_FITTED = 100

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def with_settings(*flags: str, quiet: bool = True) -> Callable[[Body], Callback]:
    """Run an async command, passing it the settings. `flags` names its options that are settings too,
    those of a section as `section__key`."""

    def decorate(body: Body) -> Callback:
        @click.option("--name", "agent_name", help="The local identity; optional if there is just one.")
        @click.option("--vault", "vault_path", metavar="DIR", help="The vault.  [default: ~/.mesh]")
        @click.option(
            "--config",
            envvar="MESH_CONFIG",
            type=click.Path(path_type=Path),
            help="Our YAML, or a harness.yaml.",
        )
        @functools.wraps(body)
        def command(config: Path | None, **options: Any) -> None:
            given = _take_settings(options, ("agent_name", "vault_path", *flags))
            try:
                logs.configure("warning")  # Loading the settings may already have something to say.
                values = settings.load(given, config)
                level = values.log_level
                if quiet and level != "debug":
                    level = "error"
                logs.configure(level, values.log_format)
                with asyncio.Runner(loop_factory=new_loop) as runner:
                    runner.run(body(values, **options))
            except MeshError as error:
                raise click.ClickException(printable(str(error))) from error

        return command

    return decorate


def _take_settings(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Move these out of `options`, into the shape of a settings file."""
    given: dict[str, Any] = {}
    for name in names:
        section, _, key = name.rpartition("__")
        if section:
            given.setdefault(section, {})[key] = options.pop(name)
        else:
            given[key] = options.pop(name)
    return given


def with_node(*flags: str) -> Callable[[Body], Callback]:
    """Like `with_settings`, but passes a node that shares the store."""

    def decorate(body: Body) -> Callback:
        @with_settings(*flags)
        @functools.wraps(body)
        async def command(values: settings.Settings, **options: Any) -> None:
            async with open_peer(values) as node:
                await body(node, **options)

        return command

    return decorate


def read_text(argument: str) -> str:
    """`-` is stdin."""
    if argument != "-":
        return argument
    try:
        return sys.stdin.buffer.read(4 * MAX_REQUEST_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise click.ClickException(
            "stdin is not UTF-8 text of at most 1 MiB; convert or shorten it"
        ) from error


def echo(text: str, *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def echo_json(value: Any) -> None:
    # ASCII only, so that no control code reaches a terminal.
    click.echo(json.dumps(value, default=dataclasses.asdict))


def echo_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    if len(rows) > _MOST_ROWS_FITTED:
        _echo_columns([header, *rows])
        return
    table = Table(*header, box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    Console(width=None if console.is_terminal else 1000).print(table)


def _echo_columns(rows: Sequence[Sequence[str]]) -> None:
    from rich.cells import cell_len, set_cell_size

    cells = [[" ".join(printable(cell).split()) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    click.echo("\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells))
