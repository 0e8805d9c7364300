import json

import pytest

from diploid_mesh.protocol import answers, backoff, dsn


@pytest.mark.parametrize(
    ("status", "body", "meaning"),
    [
        # Hermes
        (202, {"status": "accepted"}, "accepted"),
        (200, {"status": "duplicate"}, "duplicate"),
        (404, {}, "failed not-found"),
        (401, {}, "failed unauthorized"),
        (400, {"error": "THREAD_CLOSED"}, "failed bad-request"),
        (429, {}, "retry rate-limited"),
        (503, {}, "retry busy"),
        # OpenClaw
        (200, {"status": "ok"}, "accepted"),
        (409, {"error": "replay-detected"}, "duplicate"),
        (200, {"status": "ok", "note": "not-addressed-to-me"}, "failed not-found"),
        (200, {"status": "ok", "note": "ignored-non-envelope"}, "failed bad-request"),
        (403, {}, "failed unauthorized"),
        (500, {}, "retry internal-error"),
        # diploid-mesh
        (202, {"status": "duplicate"}, "duplicate"),
        (400, {"reason": "Replay: 1"}, "duplicate"),
        (400, {"reason": "Unknown sender ada"}, "failed unauthorized"),
        (400, {"reason": "THREAD_CLOSED: signature-review ended"}, "failed bad-request"),
        # No peer at all
        (200, "<html>", "failed not-found"),
        (307, {}, "failed not-found"),
        (409, {"error": ["replay-detected"]}, "failed bad-request"),
        (502, "<html>", "retry internal-error"),
    ],
)
def test_dialects(status, body, meaning):
    outcome = answers.read(status, json.dumps(body).encode(), None, now=0)
    assert (f"{outcome.result} {outcome.code}" if outcome.detail else outcome.result) == meaning


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("Thu, 01 Jan 1970 00:01:00 GMT", 50), ("-1", 0), ("nan", 0), ("soon", 0), ("inf", 86400)],
)
def test_retry_after(header, seconds):
    assert answers.read(429, b"", header, now=10).retry_after == seconds


def test_a_peers_words_stay_on_one_harmless_line():
    outcome = answers.read(400, rb'{"reason": "a\n\u001b[2J"}', None, now=0)
    assert outcome.cause == r"bad-request: HTTP 400 a \x1b[2J"


@pytest.mark.parametrize(
    ("outage", "chance", "seconds"), [(0, 1, 1), (60, 1, 30), (9e9, 1, 300), (9e9, 0, 210)]
)
def test_backoff(outage, chance, seconds):
    assert backoff.delay(outage, first=1, chance=chance) == pytest.approx(seconds)


@pytest.mark.parametrize(("code", "cause"), [("not-found", "not-found: Gone."), ("busy", None)])
def test_only_a_final_notification_fails_a_message(code, cause):
    assert dsn.final_failure(f"[mesh-dsn][status:failed][reason:{code}] Gone.") == cause
