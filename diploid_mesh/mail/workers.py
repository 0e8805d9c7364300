"""Works through the lanes of one direction, side by side. The dispatcher and the courier are both this."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from functools import partial
from typing import Generic, TypeVar

from diploid_mesh.errors import StoreError
from diploid_mesh.store import lanes
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Direction, Message
from diploid_mesh.store.store import Store

log = logging.getLogger(__name__)

Job = TypeVar("Job")
#: Records how a job ended and releases its lane.
Settle = Callable[[Tx], None]

_LOOK_EVERY = 1.0


class Workers(ABC, Generic[Job]):
    def __init__(self, store: Store, direction: Direction, limit: int) -> None:
        self._store, self._limit = store, limit
        self._direction: Direction = direction
        self._tasks: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._due = asyncio.Event()
        self._claiming = False

    @abstractmethod
    def begin(self, tx: Tx, head: Message) -> Job:
        """Runs in the transaction that claims the lane."""

    @abstractmethod
    async def work(self, job: Job) -> Settle: ...

    @abstractmethod
    def interrupted(self, tx: Tx, head: Message, *, crashed: bool) -> None:
        """Release the lane of a job that was cut off."""

    def looked(self, tx: Tx, living: set[str]) -> None:
        """Runs in each periodic look for work."""

    def among(self) -> Collection[str] | None:
        """The lanes to work on; None is all."""
        return None

    async def run(self) -> None:
        """Claims ride in whichever transaction makes a lane ready. This loop adds the moments that none
        of ours marks: a rest ending, another process's write, another process's death."""
        self._claiming = True
        problem = None
        self._store.followers[self._direction] = self._claim
        with self._store.watch() as watch:
            self._due = watch.event
            while True:
                try:
                    if self.among() != ():
                        await self._store.write(self._take_over)
                    problem = None
                except StoreError as error:
                    if str(error) != problem:
                        log.error("%s", error)
                    problem = str(error)
                except Exception:
                    log.exception("cannot look for work")
                await watch.wait(_LOOK_EVERY)

    async def drain(self, timeout: float) -> None:
        """Start nothing more, wait for what runs, then cut it off."""
        self._claiming = False
        try:
            await self._store.write(lambda tx: None)  # Claims that were under way have now started.
        except StoreError as error:
            log.error("%s", error)
        try:
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=timeout)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self._wake_at(None)

    def _take_over(self, tx: Tx) -> None:
        living = self._store.database.living(tx)
        self.looked(tx, living)
        for head in lanes.abandoned(tx, self._direction, living):
            self.interrupted(tx, head, crashed=True)
        self._claim(tx)

    def _claim(self, tx: Tx) -> None:
        if not self._claiming:
            return
        for head in lanes.claim(tx, self._direction, limit=self._limit, among=self.among()):
            tx.then(partial(self._start, head, self.begin(tx, head), tx.owner))
        tx.then(partial(self._wake_at, lanes.next_due(tx, self._direction)))

    def _wake_at(self, moment: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        if moment is not None:
            self._timer = asyncio.get_running_loop().call_later(moment - time.time() + 0.002, self._due.set)

    def _start(self, head: Message, job: Job, owner: str) -> None:
        if owner != self._store.database.owner:
            return  # The claim was lost as it committed, and will be taken over.
        task = asyncio.create_task(self._see_through(head, job))
        for tasks in (self._tasks, self._store.claimants):
            tasks.add(task)
            task.add_done_callback(tasks.discard)

    async def _see_through(self, head: Message, job: Job) -> None:
        try:
            settle = await self.work(job)
        except asyncio.CancelledError:
            settle = partial(self.interrupted, head=head, crashed=False)
        except Exception:
            log.exception("unexpected error with message %s", head.id)
            await asyncio.sleep(_LOOK_EVERY)
            settle = partial(self.interrupted, head=head, crashed=True)
        try:
            await self._record(head, settle)
        except Exception:
            log.exception("cannot record how message %s ended", head.id)
            await asyncio.sleep(_LOOK_EVERY)
            await self._record(head, partial(self.interrupted, head=head, crashed=True))

    async def _record(self, head: Message, settle: Settle) -> None:
        while True:
            try:
                return await self._store.write(lambda tx: settle(tx) if lanes.holds(tx, head) else None)
            except StoreError as error:
                # The lane stays ours, so the job is neither repeated nor overtaken while the store is down.
                log.error("cannot record how message %s ended: %s", head.id, error)
                if not self._claiming:
                    return None
                await asyncio.sleep(_LOOK_EVERY)
