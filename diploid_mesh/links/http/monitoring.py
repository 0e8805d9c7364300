"""`/healthz` for anyone, and `/metrics` for the holder of the token."""

from collections.abc import Iterator, Mapping

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from diploid_mesh import access
from diploid_mesh.errors import StoreError
from diploid_mesh.store import history, peers
from diploid_mesh.store.database import Tx
from diploid_mesh.store.store import Store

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
    def __init__(self, tx: Tx, answers: Mapping[int, int]) -> None:
        totals = peers.all_totals(tx)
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
        ]
        for name, kind, field, text in _BY_PEER:
            family = kind(f"mesh_{name}", text, labels=["peer"])
            for peer, total in totals.items():
                family.add_metric([peer], getattr(total, field) or 0)
            self._metrics.append(family)

    def collect(self) -> Iterator[Metric]:
        return iter(self._metrics)


def router(store: Store, answers: Mapping[int, int], token: str) -> APIRouter:
    async def healthz(request: Request) -> Response:
        try:
            await store.read(lambda tx: tx.value("SELECT max(version) FROM migrations"))
        except StoreError:
            return JSONResponse({"status": "store unavailable"}, 503)
        return JSONResponse({"status": "ok"})

    async def metrics(request: Request) -> Response:
        if not access.grants(token, request.headers.get("authorization")):
            return JSONResponse(access.REFUSAL, 401, access.CHALLENGE)
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        try:
            registry.register(await store.read(_Measured, dict(answers)))
        except StoreError:
            return JSONResponse({"status": "store unavailable"}, 503)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    routes = APIRouter()
    routes.add_route("/healthz", healthz, methods=["GET"])
    routes.add_route("/metrics", metrics, methods=["GET"])
    return routes
