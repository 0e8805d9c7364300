"""Each applied dream keeps the files as they were, under `.archive/<run>/`, so that it can be undone."""

import json
import shutil
from collections import Counter
from contextlib import suppress

from diploid_mesh.errors import MeshError
from diploid_mesh.protocol import wire
from diploid_mesh.team.edits import Plan
from diploid_mesh.team.folders import Document, Folder

_ARCHIVE = ".archive"


def apply(plan: Plan, run: str) -> None:
    """The caller holds the lock. The archive is whole before the first file changes."""
    folder, place = plan.folder, f"{_ARCHIVE}/{run}"
    results = {draft.name: draft.after().encoded() for draft in plan.changed}
    for draft in plan.changed:
        folder.path(draft.name)
    for draft in plan.changed:
        if draft.before is not None:
            folder.write(f"{place}/before/{draft.name}", draft.before)
        folder.write(f"{place}/after/{draft.name}", results[draft.name])
    folder.write(f"{place}/run.json", json.dumps({"files": list(results)}).encode())
    for name, data in results.items():
        folder.write(name, data)


def runs(folder: Folder) -> list[str]:
    return [run for run in folder.names(_ARCHIVE) if folder.has(f"{_ARCHIVE}/{run}/run.json")]


def undo(folder: Folder, run: str) -> list[str]:
    place = f"{_ARCHIVE}/{run}"
    with folder.locked():
        names = (wire.json_object(folder.data(f"{place}/run.json") or b"") or {}).get("files")
        if not isinstance(names, list):
            raise MeshError(
                f"{folder.root / place}: its run.json is damaged", cure="copy its `before` files back by hand"
            )
        for name in map(str, names):
            before, after = (folder.data(f"{place}/{side}/{name}") for side in ("before", "after"))
            now = folder.data(name)
            if now not in (before, after):
                folder.write(
                    name,
                    _with_later_changes(
                        *(Document.parse(data or b"", name) for data in (before, after, now))
                    ),
                )
            elif before is None:
                folder.path(name).unlink(missing_ok=True)
            else:
                folder.write(name, before)
        shutil.rmtree(folder.path(place))
        with suppress(OSError):
            folder.path(_ARCHIVE).rmdir()
    return names


def _with_later_changes(before: Document, after: Document, now: Document) -> bytes:
    """Start from the file as it is, take out what the dream wrote, and put back what it removed, each
    line after the one that it followed."""
    written, removed = (
        Counter(after.lines) - Counter(before.lines),
        Counter(before.lines) - Counter(after.lines),
    )
    follows: dict[tuple[str, int] | None, list[str]] = {}
    kept, seen, anchor = Counter(before.lines) - removed, Counter[str](), None
    for line in before.lines:
        if seen[line] < kept[line]:
            seen[line] += 1
            anchor = line, seen[line]
        else:
            follows.setdefault(anchor, []).append(line)
    lines, seen = follows.pop(None, []), Counter()
    for line in now.lines:
        if written[line] > 0:
            written[line] -= 1
        else:
            seen[line] += 1
            lines += [line, *follows.pop((line, seen[line]), [])]
    return Document(
        [*lines, *(line for rest in follows.values() for line in rest)], now.newline, now.bom
    ).encoded()
