"""Sliding-window rate limits. Uses are numbered, so a check costs the same at any limit."""

from diploid_mesh.store.database import Tx

LONGEST_WINDOW = 3600.0

_LATEST = "SELECT max(number) FROM rate_uses WHERE bucket = :bucket"


def wait_for(tx: Tx, bucket: str, limit: int, window: float) -> float:
    """Seconds until `bucket` may be used again; 0 is now. A limit of 0 is off."""
    if not limit:
        return 0.0
    oldest = tx.value(
        f"SELECT used_at FROM rate_uses WHERE bucket = :bucket AND number = ({_LATEST}) - :limit + 1",
        bucket=bucket,
        limit=limit,
    )
    return 0.0 if oldest is None else max(0.0, min(window, float(oldest) + window - tx.now))


def use(tx: Tx, bucket: str, limit: int) -> None:
    if limit:
        tx.run(
            f"INSERT INTO rate_uses VALUES (:bucket, coalesce(({_LATEST}), 0) + 1, :now)",
            bucket=bucket,
            now=tx.now,
        )


def reset(tx: Tx, bucket: str) -> None:
    tx.run("DELETE FROM rate_uses WHERE bucket = :bucket", bucket=bucket)
