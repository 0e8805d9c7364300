"""`/healthz` for anyone, and `/metrics` for the holder of the token."""

import asyncio
import time
from collections.abc import Iterator, Mapping

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from diploid_mesh import __version__, access
from diploid_mesh.directory.vault import Vault
from diploid_mesh.errors import StoreError
from diploid_mesh.store import history, keyvalue, peers, turns
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Status
from diploid_mesh.store.store import Store
from diploid_mesh.supervisor import Supervisor

#: Anyone may ask for /healthz, so one trial write answers all who ask in this time.
_TRIAL_LASTS = 1.0
_TRIAL_TIMEOUT = 3.0
#: A nearly full disk can take our small trial and still refuse mail, so a real refusal counts for this long.
_REFUSAL_COUNTS_FOR = 5.0

_QUEUES: dict[str, Status] = {"inbox": "pending", "held": "held", "outbox": "queued"}

# Metric, its kind, the field of a peer's totals, and its help.
_BY_PEER = (
    ("messages_received", CounterMetricFamily, "received", "Messages accepted from the peer"),
    ("messages_sent", CounterMetricFamily, "sent", "Messages queued for the peer"),
    ("inbox_messages", GaugeMetricFamily, "backlog", "Its messages that wait for the agent"),
    ("held_messages", GaugeMetricFamily, "held", "Its messages that wait for the operator"),
    ("outbox_messages", GaugeMetricFamily, "queued", "Our messages that wait for it"),
    ("last_contact_timestamp_seconds", GaugeMetricFamily, "last_contact", "When a message last passed"),
)


class _Measured:
    def __init__(self, tx: Tx, answers: Mapping[int, int], in_vault: set[str]) -> None:
        totals = {name: total for name, total in peers.all_totals(tx).items() if name in in_vault}
        requests = CounterMetricFamily(
            "mesh_requests", "Requests answered by this process", labels=["status"]
        )
        for status, count in answers.items():
            requests.add_metric([str(status)], count)
        self._metrics: list[Metric] = [
            requests,
            GaugeMetricFamily(
                "mesh_failed_messages", "Failed messages in the store", history.count(tx, "failed")
            ),
            GaugeMetricFamily("mesh_running_turns", "Turns under way", len(turns.running(tx))),
            _turn_times(tx),
            _oldest_waiting(tx),
            InfoMetricFamily("mesh_build", "The release that this process runs", {"version": __version__}),
        ]
        for name, kind, field, text in _BY_PEER:
            family = kind(f"mesh_{name}", text, labels=["peer"])
            for peer, total in totals.items():
                family.add_metric([peer], getattr(total, field) or 0)
            self._metrics.append(family)

    def collect(self) -> Iterator[Metric]:
        return iter(self._metrics)


def _turn_times(tx: Tx) -> Metric:
    times = turns.times(tx)
    buckets = []
    for bound in turns.TIME_BOUNDS:
        buckets.append((f"{bound:.1f}", sum(row.turns for row in times if row.up_to <= bound)))
    buckets.append(("+Inf", sum(row.turns for row in times)))
    seconds = sum(row.seconds for row in times)
    return HistogramMetricFamily("mesh_turn_seconds", "How long turns took", buckets, seconds)


def _oldest_waiting(tx: Tx) -> Metric:
    family = GaugeMetricFamily(
        "mesh_oldest_waiting_seconds", "How long its oldest message has waited", labels=["queue"]
    )
    for queue, status in _QUEUES.items():
        family.add_metric([queue], history.longest_wait(tx, status))
    return family


class _WriteTrial:
    """Whether the store would take a message. A locked or full store can still be read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._trial: asyncio.Task[bool] | None = None
        self._begun_at = 0.0

    async def passes(self) -> bool:
        now = time.monotonic()
        if now - self._store.refused_at < _REFUSAL_COUNTS_FOR:
            return False
        if self._trial is None or (self._trial.done() and now - self._begun_at > _TRIAL_LASTS):
            self._trial, self._begun_at = asyncio.create_task(self._write()), now
        trial = self._trial
        await asyncio.wait([trial], timeout=_TRIAL_TIMEOUT)
        return trial.done() and trial.result()

    async def _write(self) -> bool:
        try:
            await self._store.write(keyvalue.prove_writable)
        except StoreError:
            return False
        return True


def routes(
    store: Store, vault: Vault, tasks: Supervisor, answers: Mapping[int, int], token: str
) -> list[BaseRoute]:
    write_trial = _WriteTrial(store)

    async def healthz(request: Request) -> Response:
        if not await write_trial.passes():
            return JSONResponse({"status": "store unavailable"}, 503)
        # Names only: the cause of a death is for the log and `doctor`, and this route is open to all.
        restarted = sorted(death.task for death in tasks.deaths.values() if death.is_recent)
        if any(death.keeps_dying for death in tasks.deaths.values()):
            return JSONResponse({"status": "a task keeps dying", "restarted": restarted}, 503)
        if restarted:
            return JSONResponse({"status": "ok", "restarted": restarted})
        return JSONResponse({"status": "ok"})

    async def metrics(request: Request) -> Response:
        if not access.grants(token, request.headers.get("authorization")):
            return JSONResponse(access.REFUSAL, 401, access.CHALLENGE)
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        in_vault = set(await asyncio.to_thread(vault.names))
        try:
            registry.register(await store.read(_Measured, dict(answers), in_vault))
        except StoreError:
            return JSONResponse({"status": "store unavailable"}, 503)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return [Route("/healthz", healthz), Route("/metrics", metrics)]
