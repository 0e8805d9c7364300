"""Wires the parts of one peer and owns their lifetime."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Protocol

from filelock import FileLock, Timeout

from diploid_mesh import access, files
from diploid_mesh.dialer import Dialer
from diploid_mesh.directory import own as own_identity
from diploid_mesh.directory.own import Own
from diploid_mesh.directory.trust import Directory
from diploid_mesh.directory.vault import Vault
from diploid_mesh.errors import ConfigError, MeshError
from diploid_mesh.links.http.link import HttpLink
from diploid_mesh.links.http.receiver import Receiver
from diploid_mesh.mail import lifecycle, retention, taking, threads
from diploid_mesh.mail.courier import Courier, FrameCourier
from diploid_mesh.mail.dispatcher import Dispatcher, Host
from diploid_mesh.mail.inbound import Inbound
from diploid_mesh.mail.outbound import Outbound
from diploid_mesh.settings import Settings
from diploid_mesh.store import conversations, lanes, opening, waiters
from diploid_mesh.store.database import Database, Tx
from diploid_mesh.store.messages import Message
from diploid_mesh.store.store import Store

log = logging.getLogger(__name__)

#: A `server` receives, runs turns and retries. A `standby` receives and retries while there is no server.
#: A `client` only shares the store.
Role = Literal["server", "standby", "client"]

_FLUSH_SECONDS = 2.0


class Memory(Protocol):
    """What messaging sees of shared memory, which it never imports."""

    async def couplings(self) -> Mapping[str, tuple[str, float | None]]: ...
    async def coupled(self) -> list[str]: ...
    async def counts(self) -> dict[str, int]: ...
    async def summary(self) -> str: ...
    async def coherence(self) -> float | None: ...


class Node:
    def __init__(self, settings: Settings, own: Own, role: Role, database: Database, dialer: Dialer) -> None:
        self.settings, self.own, self.role, self.dialer = settings, own, role, dialer
        self.name = own.name
        self.state_path = state_path(settings, own.name)
        self.store = Store(database)
        self.directory = Directory(settings, own, dialer)
        self.inbound = Inbound(settings, self.store)
        self.outbound = Outbound(own.name, settings)
        self.link = HttpLink(own, settings, self.directory, dialer)
        self.receiver = Receiver(own, settings, self.directory, self.inbound)
        self.courier = Courier(own.name, settings, self.store, self.link)
        self.frame_courier = FrameCourier(own.name, settings, self.store, self.link)
        self.set_resident(role == "server")
        self.memory: Memory | None = None
        #: Gives a team's boot package for a task. It blocks, and returns None if there is none.
        self.boot: Callable[[str], str | None] = lambda task: None
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed_threads: files.Stamp | None = None

    def set_resident(self, resident: bool) -> None:
        """Whether this process delivers all mail, or only what its own callers wait for."""
        self.courier.resident = self.frame_courier.resident = resident

    async def is_served(self) -> bool:
        """Whether some process on this store receives and retries."""
        return await self.store.roles() != {"client"}

    async def first_turn_boot(self, message: Message) -> str | None:
        """For hosts that have no sessions to go by."""
        if not self.settings.team.name:
            return None
        is_first: bool = await self.store.read(conversations.is_first_turn, message)
        return await asyncio.to_thread(self.boot, message.body) if is_first else None

    def leads(self, tx: Tx) -> bool:
        """Whether this is the one process, of those that stay running, that does what must be done once."""
        living = tx.living()
        return tx.owner == min((owner for owner in living if not owner.startswith("client")), default=None)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` until it ends or the node closes."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def every(self, seconds: float, chore: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Do `chore` now and at an interval. A failure is logged once and does not end it."""

        async def repeat() -> None:
            last_problem = None
            while True:
                try:
                    await chore()
                    last_problem = None
                except Exception as error:
                    if str(error) != last_problem:
                        log.warning("%s", error, exc_info=not isinstance(error, MeshError))
                    last_problem = str(error)
                await asyncio.sleep(seconds)

        return self.spawn(repeat())

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Serve the mesh routes; yields our URL."""
        from diploid_mesh.links.http import listener, monitoring

        token = access.token(self.settings, self.state_path)
        watched = monitoring.router(self.store, self.receiver.answers, token)
        async with listener.listening(self.own, self.settings, self.receiver.receive, watched) as url:
            yield url

    @asynccontextmanager
    async def hosting(self, host: Host) -> AsyncIterator[None]:
        """Run turns. On leaving, those under way get `drain_timeout` to finish."""
        dispatcher = Dispatcher(self.name, self.settings, self.store, self.outbound, host)
        task = asyncio.create_task(dispatcher.run())
        try:
            yield
        finally:
            task.cancel()
            try:
                await dispatcher.drain(self.settings.drain_timeout)
            finally:
                await host.close()

    async def _free_abandoned_answers(self) -> None:
        for question in await self.store.read(waiters.abandoned):
            await self.store.write(taking.stop_waiting, question, self.settings)

    async def _import_closed_threads(self) -> None:
        stamp = files.stamp(self.own.vault.closed_threads_path)
        if stamp and stamp != self._closed_threads:
            anchors = await asyncio.to_thread(self.own.vault.closed_threads)
            await self.store.write(threads.import_closed, anchors)
            self._closed_threads = stamp

    async def _start(self) -> None:
        await self.store.write(lifecycle.install)
        with suppress(ConfigError):  # A server reports it below.
            await self._import_closed_threads()
        if self.role == "server":
            await self.store.write(lanes.hurry)
            await self.store.write(lanes.hurry, direction="in")  # The restart may be the cure of a pause.
        if self.role != "client":
            self.every(0.5, self._free_abandoned_answers)
            self.every(2, self._import_closed_threads)
            self.every(3600, lambda: retention.prune(self.store, self.settings.retention_days))
        self.spawn(self.courier.run())
        self.spawn(self.frame_courier.run())
        await asyncio.sleep(0)  # Lets the courier start, so that the first send is claimed as it is queued.

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await asyncio.gather(self.courier.drain(_FLUSH_SECONDS), self.frame_courier.drain(_FLUSH_SECONDS))
        finally:
            await self.dialer.close()
            await self.store.close()


def state_path(settings: Settings, name: str) -> Path:
    return settings.state_path or settings.vault_path / "state" / name


@asynccontextmanager
async def open_node(
    settings: Settings, role: Role = "client", *, create: bool = False, dialer: Dialer | None = None
) -> AsyncIterator[Node]:
    """With `create`, a missing key is made."""
    if role != "client" and not settings.enabled:
        raise ConfigError("enabled: the mesh is switched off", cure="set enabled: true")
    own = own_identity.load(settings, Vault(settings.vault_path), create=create)
    folder = state_path(settings, own.name)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(
            f"{folder}: {error.strerror}", cure="make it writable, or set state_path"
        ) from error
    async with AsyncExitStack() as stack:
        # Replicas may run side by side, but only on a database that all machines can reach.
        sole_server = role == "server" and not settings.store_url
        if sole_server:
            stack.callback(_lock_for_serving(folder, own.name).release)
        database = await asyncio.to_thread(opening.open_database, settings.store_url, folder, own.name, role)
        node = Node(settings, own, role, database, dialer or Dialer())
        stack.push_async_callback(node._close)
        if sole_server:
            # A standby sees us now, and gives the port up.
            try:
                stack.enter_context(await asyncio.to_thread(port_lock(folder).acquire, timeout=15))
            except Timeout:
                raise ConfigError(
                    f"{folder}: a stalled `diploid-mesh mcp` holds our port", cure="stop it"
                ) from None
        await node._start()
        yield node


def port_lock(folder: Path) -> FileLock:
    """Held by the process that receives."""
    return FileLock(folder / "port.lock", thread_local=False)


def _lock_for_serving(folder: Path, name: str) -> FileLock:
    lock = FileLock(folder / "server.lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ConfigError(
            f"{folder}: {name} is already being served from this store",
            cure="stop that process, or choose another --name",
        ) from None
    return lock
