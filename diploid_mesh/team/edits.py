"""A dream's changes to one folder: collected first, so that a dry run and a real one cannot differ."""

from dataclasses import dataclass, field
from typing import Any

from diploid_mesh.team.folders import Document, Folder


@dataclass
class Draft:
    name: str
    before: bytes | None
    document: Document
    #: By line number: its new text, or None to remove it.
    edits: dict[int, str | None] = field(default_factory=dict)
    added: list[str] = field(default_factory=list)

    @property
    def lines(self) -> list[str]:
        """As they were, whatever is edited."""
        return self.document.lines

    def after(self) -> Document:
        kept = (self.edits.get(number, line) for number, line in enumerate(self.lines))
        document = Document(
            [line for line in kept if line is not None], self.document.newline, self.document.bom
        )
        if self.added:
            document.append(*self.added)
        return document

    def diff(self) -> list[str]:
        found = [f"--- {self.name}", f"+++ {self.name}"]
        for number, new in sorted(self.edits.items()):
            found += [
                f"@@ line {number + 1} @@",
                f"-{self.lines[number]}",
                *([] if new is None else [f"+{new}"]),
            ]
        return found + (["@@ end @@", *(f"+{line}" for line in self.added)] if self.added else [])


class Plan:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.findings: dict[str, list[dict[str, Any]]] = {"consolidate": [], "prune": [], "reorganize": []}
        self._drafts: dict[object, Draft] = {}

    def __getitem__(self, name: str) -> Draft:
        # By real path, so that two spellings of one file, or a link to it, share a draft.
        key = self.folder.path(name) if self.folder.has(name) else name
        if key not in self._drafts:
            data = self.folder.data(name)
            self._drafts[key] = Draft(name, data, Document.parse(data or b"", self.folder.root / name))
        return self._drafts[key]

    def change(self, phase: str, draft: Draft, number: int, new: str | None, reason: str) -> None:
        if number not in draft.edits:
            draft.edits[number] = new
            found = {"file": draft.name, "line": draft.lines[number].strip(), "reason": reason}
            self.findings[phase].append(found | ({} if new is None else {"becomes": new}))

    def add(self, draft: Draft, line: str, reason: str) -> None:
        draft.added.append(line)
        self.findings["reorganize"].append({"file": draft.name, "becomes": line, "reason": reason})

    @property
    def changed(self) -> list[Draft]:
        return [draft for draft in self._drafts.values() if draft.edits or draft.added]
