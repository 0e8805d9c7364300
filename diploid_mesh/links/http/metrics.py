"""What `/metrics` says."""

import asyncio
from collections.abc import Iterator, Mapping

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from starlette.responses import Response

from diploid_mesh import __version__
from diploid_mesh.directory.vault import Vault
from diploid_mesh.store import history, peers, turns
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Status
from diploid_mesh.store.store import Store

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
                "mesh_failed_messages", "Failed messages not sent again", history.count_standing_failures(tx)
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


async def report(store: Store, vault: Vault, answers: Mapping[int, int]) -> Response:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    in_vault = set(await asyncio.to_thread(vault.names))
    registry.register(await store.read(_Measured, dict(answers), in_vault))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
