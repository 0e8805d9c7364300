"""Consolidate, prune, reorganize and index: as a dry run, for real, and undone."""

from collections import Counter
from contextlib import ExitStack
from datetime import UTC, date, datetime

from diploid_mesh.errors import MeshError
from diploid_mesh.team import archive, crew, notation, tidying
from diploid_mesh.team.edits import Plan
from diploid_mesh.team.folders import Folder, Memory
from diploid_mesh.team.personal import Result

_SCOPES = ("personal", "team", "all")
# What a model is shown. The summary counts everything, and the command line prints the whole diff.
_MAX_FINDINGS, _MAX_DIFF = 50, 20_000


def dream(
    memory: Memory, scope: str = "all", team_name: str = "", apply: str = "", *, whole: bool = False
) -> Result:
    """Merge duplicates, prune what is stale and promote what recurs. `scope` is personal, team or all. It
    only shows the diff, unless `apply` is true; what it then removes is archived, and undo_dream restores
    it."""
    scope, today = scope.strip().lower() or "all", date.today()
    if scope not in _SCOPES:
        raise MeshError(f"scope must be one of {', '.join(_SCOPES)}")
    applying = apply.strip().lower() in ("true", "1", "yes")
    run = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
    named = (
        [memory.team(team_name)] if team_name.strip() else [t for t in _teams(memory) if t.names("shared")]
    )
    result: Result = {
        "mode": "apply" if applying else "dry_run",
        "scope": scope,
        "date": notation.written(today),
    }
    visits = []
    if scope != "team":
        visits.append(
            (memory.personal, result.setdefault("personal", {}), tidying.tidy_personal, _personal_index)
        )
    if scope != "personal":
        teams = result.setdefault("teams", {})
        distinct = {team.root: team for team in named}.values()
        visits += [
            (team, teams.setdefault(team.name, {}), tidying.tidy_team, _team_index) for team in distinct
        ]
    plans = [Plan(folder) for folder, *_ in visits]
    with ExitStack() as locks:
        for root in sorted({plan.folder.root for plan in plans if applying and plan.folder.root.is_dir()}):
            locks.enter_context(Folder(root).locked())
        # All is planned before anything is applied, so a file that cannot be read changes nothing.
        for plan, (folder, report, tidy, index) in zip(plans, visits, strict=True):
            tidy(plan, today)
            report |= {
                phase: found[: None if whole else _MAX_FINDINGS] for phase, found in plan.findings.items()
            }
            report["index"] = index(folder)
        for plan, (folder, report, _, index) in zip(plans, visits, strict=True):
            if applying and plan.changed:
                archive.apply(plan, run)
                report |= {"applied": [draft.name for draft in plan.changed], "index_after": index(folder)}
    counts = {
        phase: sum(len(plan.findings[phase]) for plan in plans)
        for phase in ("consolidate", "prune", "reorganize")
    }
    total = sum(counts.values())
    diff = "\n".join(line for plan in plans if plan.changed for line in _diff(plan))
    if not whole and len(diff) > _MAX_DIFF:
        diff = diff[:_MAX_DIFF] + "\n[…] `diploid-mesh team-memory dream` prints all of it."
    result |= {
        "summary": {"actions_proposed": total, "actions_applied": total * applying, **counts},
        "diff": diff,
    }
    return result | ({"run": run} if applying and total else {})


def undo_dream(memory: Memory) -> Result:
    """Undo the latest applied dream. What was written since is kept."""
    found = [(run, folder) for folder in (memory.personal, *_teams(memory)) for run in archive.runs(folder)]
    if not found:
        raise MeshError("no applied dream is left to undo")
    latest = max(run for run, _ in found)
    folders = {folder.root: folder for run, folder in found if run == latest}
    return {
        "undone": latest,
        "restored": {str(root): archive.undo(folder, latest) for root, folder in folders.items()},
    }


def _teams(memory: Memory) -> list[Folder]:
    return [memory.team(name) for name in memory.team_names()]


def _diff(plan: Plan) -> list[str]:
    return [f"In {plan.folder.root}:", *(line for draft in plan.changed for line in draft.diff())]


def _personal_index(folder: Folder) -> Result:
    entries = {name: list(filter(crew.is_entry, folder.read(name).lines)) for name in folder.markdown()}
    lines = [line for found in entries.values() for line in found]
    checksums = Counter(map(notation.checksum_holds, lines))
    return {
        "lines": {name: len(found) for name, found in entries.items()},
        "checksums": checksums[True] + checksums[False],
        "checksum_failures": checksums[False],
        "classes": dict(Counter(map(notation.class_of, lines))),
    }


def _team_index(folder: Folder) -> Result:
    return {"lines": {name: sum(map(crew.is_entry, folder.read(name).lines)) for name in crew.files(folder)}}
