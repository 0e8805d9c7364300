"""Any program as an agent: one run for each message, the body on stdin, the answer on stdout."""

import asyncio
import os
import signal
import tempfile
from contextlib import suppress
from typing import IO

from diploid_mesh.errors import AgentDownError, TurnFailedError
from diploid_mesh.hosts import children
from diploid_mesh.hosts.boot import Boot
from diploid_mesh.mail.dispatcher import Host
from diploid_mesh.protocol.wire import MAX_REQUEST_BYTES
from diploid_mesh.store.messages import Message
from diploid_mesh.store.turns import Turn

_ERROR_TAIL = 250
_MAX_OUTPUT_BYTES = 256 * 1024 * 1024


class CommandHost(Host):
    def __init__(self, command: str, variables: dict[str, str], boot: Boot) -> None:
        self._boot = boot
        self._words = children.split_command("--exec", command)
        self._environment = os.environ | variables

    async def run(self, turn: Turn, message: Message) -> str | None:
        variables = _variables(turn, message) | {"MESH_BOOT": await self._boot.if_first_turn(message) or ""}
        # Files and not pipes: a program may leave stdin unread, or leave a daemon holding its stdout.
        try:
            with (
                tempfile.TemporaryFile() as stdin,
                tempfile.TemporaryFile() as out,
                tempfile.TemporaryFile() as err,
            ):
                stdin.write(message.body.encode())
                stdin.seek(0)
                if status := await self._execute(variables, stdin, out, err):
                    raise _failure(status, out, err)
                out.seek(0)
                # One byte over the limit is enough to have the answer refused as too long.
                output = out.read(MAX_REQUEST_BYTES + 1).decode(errors="replace")
                return output if _size(out) > MAX_REQUEST_BYTES else output.rstrip("\r\n")
        except OSError as error:
            raise AgentDownError(f"cannot run the command: {error}") from error

    async def _execute(
        self, variables: dict[str, str], stdin: IO[bytes], out: IO[bytes], err: IO[bytes]
    ) -> int:
        watched, alive = os.pipe()
        try:
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", children.WATCHED.format(fd=watched), "diploid-mesh", *self._words),
                stdin=stdin,
                stdout=out,
                stderr=err,
                env=self._environment | variables,
                pass_fds=[watched],
                start_new_session=True,
            )
            try:
                while process.returncode is None:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(process.wait(), 0.5)
                    if _size(out) + _size(err) > _MAX_OUTPUT_BYTES:
                        raise TurnFailedError(f"the command printed more than {_MAX_OUTPUT_BYTES >> 20} MiB")
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
                raise
            os.write(alive, b"\n")
            return process.returncode
        finally:
            os.close(watched)
            os.close(alive)


def _failure(status: int, out: IO[bytes], err: IO[bytes]) -> Exception:
    cause = f"the command exited with status {status}"
    # Some agents, Claude Code among them, print their errors on stdout.
    said = [words for words in (_tail(err), _tail(out)) if words]
    if said:
        cause += ": " + " | ".join(words[-_ERROR_TAIL // len(said) :] for words in said)
    if status == os.EX_TEMPFAIL:
        return AgentDownError(cause)
    return TurnFailedError(cause)


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, _size(file) - _ERROR_TAIL))
    return file.read().decode(errors="replace").strip()


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _variables(turn: Turn, message: Message) -> dict[str, str]:
    return {
        "MESH_FROM": message.peer,
        "MESH_ID": message.id,
        "MESH_CHAT_ID": message.chat_id,
        "MESH_ACTION": message.action,
        "MESH_REPLY": message.reply,
        "MESH_REF": message.ref or "",
        "MESH_REDELIVERY": "1" if message.attempts > 1 else "0",
        "MESH_OWED": " ".join(f"{request.peer}/{request.id}" for request in turn.owed),
        "MESH_TURN": turn.token,
    }
