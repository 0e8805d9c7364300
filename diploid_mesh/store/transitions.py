"""The database's copy of the lifecycle table, which its triggers consult on every change of status."""

from collections.abc import Collection

from diploid_mesh.store.database import Tx


def permit(tx: Tx, rows: Collection[tuple[str, str, str]]) -> None:
    """Each row is a direction, the status before and the status after.

    None is ever removed, as a process of the release before may still be running.
    """
    present = {tuple(row) for row in tx.all("SELECT direction, was, becomes FROM transitions")}
    for direction, was, becomes in sorted(set(rows) - present):
        tx.run(
            "INSERT INTO transitions VALUES (:direction, :was, :becomes)",
            direction=direction,
            was=was,
            becomes=becomes,
        )
