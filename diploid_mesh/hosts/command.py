"""Any program as an agent: one run for each message, the body on stdin, the answer on stdout."""

import asyncio
import os
import signal
from contextlib import ExitStack, suppress

from diploid_mesh.errors import AgentDownError, TurnFailedError
from diploid_mesh.hosts import children
from diploid_mesh.hosts.boot import Boot
from diploid_mesh.hosts.pipes import MAX_OUTPUT_BYTES, Input, Output
from diploid_mesh.mail.dispatcher import Host
from diploid_mesh.protocol.wire import MAX_REQUEST_BYTES
from diploid_mesh.store.messages import Message
from diploid_mesh.store.turns import Turn

_ERROR_TAIL = 250
#: Each costs us a file descriptor.
_MAX_DAEMON_OUTPUTS = 64


class CommandHost(Host):
    def __init__(self, command: str, variables: dict[str, str], boot: Boot) -> None:
        self._words = children.split_command("--exec", command)
        self._environment = os.environ | variables
        self._boot = boot
        #: Outputs that outlive their turn. We read on, since a daemon would die of writing to a closed pipe.
        self._daemon_outputs: list[Output] = []

    async def run(self, turn: Turn, message: Message) -> str | None:
        variables = _variables(turn, message)
        variables["MESH_BOOT"] = await self._boot.if_first_turn(message) or ""
        try:
            with ExitStack() as cleanup:
                stdin = Input(message.body.encode())
                cleanup.callback(os.close, stdin.programs_end)
                cleanup.callback(stdin.close)
                out, err = self._new_output(cleanup), self._new_output(cleanup)
                status = await self._execute(variables, stdin, out, err)
                answer = out.finish()
                err.finish()
        except OSError as error:
            raise AgentDownError(f"cannot run the command: {error}") from error
        _require_within_limit(out, err)
        if status:
            raise _failure(status, out, err)
        text = answer.decode(errors="replace")
        if len(answer) > MAX_REQUEST_BYTES:
            return text  # It is cut off, and trimming could make it pass for a whole answer.
        return text.rstrip("\r\n")

    async def close(self) -> None:
        for output in self._daemon_outputs:
            output.close()

    def _new_output(self, cleanup: ExitStack) -> Output:
        output = Output()
        cleanup.callback(os.close, output.programs_end)
        cleanup.callback(self._leave_to_daemons, output)
        return output

    def _leave_to_daemons(self, output: Output) -> None:
        self._daemon_outputs = [earlier for earlier in self._daemon_outputs if earlier.is_open]
        self._daemon_outputs.append(output)
        if len(self._daemon_outputs) > _MAX_DAEMON_OUTPUTS:
            self._daemon_outputs.pop(0).close()

    async def _execute(self, variables: dict[str, str], stdin: Input, out: Output, err: Output) -> int:
        watched, alive = os.pipe()
        try:
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", children.WATCHED.format(fd=watched), "diploid-mesh", *self._words),
                stdin=stdin.programs_end,
                stdout=out.programs_end,
                stderr=err.programs_end,
                env=self._environment | variables,
                pass_fds=[watched],
                start_new_session=True,
            )
            try:
                while process.returncode is None:
                    _require_within_limit(out, err)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(process.wait(), 0.5)
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
                raise
            os.write(alive, b"\n")  # Tells the watcher to leave the program's daemons alone.
            return process.returncode
        finally:
            os.close(watched)
            os.close(alive)


def _require_within_limit(out: Output, err: Output) -> None:
    if out.size + err.size > MAX_OUTPUT_BYTES:
        raise TurnFailedError(f"the command printed more than {MAX_OUTPUT_BYTES >> 20} MiB")


def _failure(status: int, out: Output, err: Output) -> Exception:
    cause = f"the command exited with status {status}"
    # Some agents, Claude Code among them, print their errors on stdout.
    tails = [output.tail.decode(errors="replace").strip() for output in (err, out)]
    said = [words for words in tails if words]
    if said:
        cause += ": " + " | ".join(words[-_ERROR_TAIL // len(said) :] for words in said)
    if status == os.EX_TEMPFAIL:
        return AgentDownError(cause)
    return TurnFailedError(cause)


def _variables(turn: Turn, message: Message) -> dict[str, str]:
    return {
        "MESH_FROM": message.peer,
        "MESH_ID": message.id,
        "MESH_CHAT_ID": message.chat_id,
        "MESH_ACTION": message.action,
        "MESH_REPLY": message.reply,
        "MESH_REF": message.ref or "",
        "MESH_REDELIVERY": "1" if message.attempts > 1 else "0",
        "MESH_KIND": message.kind,
        "MESH_FAILURE": str(message.is_failure),
        "MESH_OWED": " ".join(f"{request.peer}/{request.id}" for request in turn.owed),
        "MESH_TURN": turn.token,
    }
