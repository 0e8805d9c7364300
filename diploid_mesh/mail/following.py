"""The running parts of progress reports, cancels and expiry: their frames, and the chore that sends news."""

import time
from typing import Any

from diploid_mesh.errors import RejectedError
from diploid_mesh.mail import failures, progress, stopping
from diploid_mesh.mail.courier import FrameCourier
from diploid_mesh.mail.inbound import Inbound
from diploid_mesh.mail.parcels import Sender
from diploid_mesh.protocol import envelope
from diploid_mesh.protocol.frames import Frame
from diploid_mesh.settings import Settings
from diploid_mesh.store import messages
from diploid_mesh.store.database import Tx
from diploid_mesh.store.frames import QueuedFrame
from diploid_mesh.store.messages import Message
from diploid_mesh.store.store import Store

#: How long a cancel waits for a turn to end. An ACP agent has five seconds to stop by itself.
STOP_SECONDS = 7.0


class Following:
    def __init__(
        self, own_name: str, settings: Settings, store: Store, inbound: Inbound, frame_courier: FrameCourier
    ) -> None:
        self._name, self._settings, self._store = own_name, settings, store
        inbound.frames[progress.KIND] = self._take_reports
        inbound.frames[stopping.KIND] = self._take_cancel
        frame_courier.on_answer[stopping.KIND] = self._take_cancel_answer

    async def keep_up(self) -> None:
        """A chore. It looks before it writes, so an idle peer writes nothing."""
        await self.expire()
        if await self._store.read(progress.has_news):
            await self._store.write(progress.queue_reports)

    async def expire(self) -> None:
        while await self._store.read(stopping.has_expired_mail):
            await self._store.write(stopping.expire_some, self._name, self._settings)

    async def once_stopped(self, message: Message) -> Message:
        """Wait a little for the message's turn to end, and return the message as it then stands."""
        deadline = time.monotonic() + STOP_SECONDS
        with self._store.watch(message.topic) as watch:
            while True:
                message = await self._store.read(messages.get, message.seq)
                left = deadline - time.monotonic()
                if message.status != "running" or left <= 0:
                    return message
                await watch.wait(left)

    async def _take_reports(self, sender: Sender, frame: Frame) -> dict[str, Any]:
        reports = progress.reports_in(frame)

        def take(tx: Tx) -> None:
            for id, word in reports.items():
                request = messages.with_id(tx, sender.name, id).get("out")
                if request:
                    progress.take_report(tx, request, word, self._settings)
                if request and word == "finished":
                    failures.has_come_through(tx, messages.get(tx, request.seq))

        await self._store.write(take)
        return {}

    async def _take_cancel(self, sender: Sender, frame: Frame) -> dict[str, Any]:
        id = frame.text("ref")
        if not envelope.is_value(id):
            raise RejectedError(400, f'"ref" must be {envelope.VALUE_RULE}')
        earlier = (await self._store.read(messages.with_id, sender.name, id)).get("in")
        message = await self._store.write(stopping.take_cancel, sender.name, id, self._name)
        # A sender that tired of our wait asks again. Another wait would hold up its frames for as long as
        # the agent runs.
        if not (earlier and earlier.stopping):
            message = await self.once_stopped(message)
        return {"result": stopping.result_here(message), "progress": message.progress}

    def _take_cancel_answer(self, tx: Tx, frame: QueuedFrame, answer: dict[str, Any] | None) -> None:
        stopping.take_answer(tx, frame, answer, self._settings)
