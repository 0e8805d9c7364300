"""The gateway's table: what puts a conversation in each state, and which actions each state opens."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from diploid_mesh.team import dream, notation, personal, teamwork, waking


class State(NamedTuple):
    name: str
    #: Comma-separated cues worth 3, 2 and 1.
    cues: tuple[str, str, str] = ("", "", "")
    #: The personal files that matter in it, with the action that reads each whole.
    memory: tuple[tuple[str, str], ...] = ()


# A tie goes to the earlier one.
STATES = {
    "T": State(
        "team_work",
        (
            "team decision,team memory,team review,wake the",
            "team,teammate,teammates,roster,inbox",
            "agents,workspace,wake",
        ),
    ),
    "C": State(
        "correcting",
        (
            "that's wrong,that is wrong,you're wrong,you are wrong,not what i,that's not right,that's "
            "incorrect,you got it wrong,i told you",
            "incorrect,correction,not true,mistaken,i meant,i said",
            "wrong,actually,mistake",
        ),
        (("corrections.md", "get_corrections"),),
    ),
    "D": State(
        "debugging",
        (
            "stack trace,not working,doesn't work,does not work",
            "traceback,debug,debugging,exception,bug,bugs,crash,crashes,crashed,broken,error,errors",
            "failing,fails,failed,failure,fix",
        ),
        (("failures.md", "get_failures"),),
    ),
    "N": State(
        "returning",
        (
            "been a while,i'm back,i am back,long time,catch me up,where were we,left off",
            "been away,back from,catch up",
            "returning,back",
        ),
        (("conv.md", "get_conversations"), ("projects.md", "get_project")),
    ),
    "V": State(
        "reviewing",
        (
            "what did we,why did we,remember when,look back,looking back",
            "review,reviewing,retrospective,recap,last time,we discussed",
            "history,earlier,previously,decided",
        ),
        (("decisions.md", "get_decisions"), ("conv.md", "get_conversations")),
    ),
    "P": State(
        "project_work",
        (
            "working on,let's build",
            "implement,implementing,refactor,refactoring,feature,project,deploy",
            "build,building,code,design,add",
        ),
        (("projects.md", "get_project"), ("decisions.md", "get_decisions")),
    ),
    "H": State(
        "philosophical",
        (
            "what does it mean,meaning of,nature of,do you ever",
            "philosophy,philosophical,consciousness,what do you think,reflect",
            "wonder,believe,identity,feel",
        ),
        (("user.md", "get_user_model"), ("patterns.md", "get_patterns")),
    ),
    "I": State("idle"),
}
_ALL = "".join(STATES)


class Action(NamedTuple):
    run: Callable[..., Any]
    open_in: str
    #: The state that it leads to; empty if that stays.
    then: str = ""

    @property
    def parameters(self) -> dict[str, bool]:
        """Each name, and whether it is required. The first of `run` is the gateway's to fill."""
        given = list(inspect.signature(self.run).parameters.values())[1:]
        return {one.name: one.default is one.empty for one in given if one.kind is not one.KEYWORD_ONLY}


ACTIONS = {
    action.run.__name__: action
    for action in (
        Action(personal.search_memory, _ALL),
        Action(personal.store_memory, _ALL),
        Action(personal.check_integrity, _ALL),
        Action(personal.get_meta, _ALL),
        Action(personal.get_project, "IPDT", "P"),
        Action(personal.get_decisions, "IPVT", "P"),
        Action(personal.log_decision, "P"),
        Action(personal.get_failures, "PDT", "D"),
        Action(personal.log_failure, "PD"),
        Action(personal.get_corrections, "IC", "C"),
        Action(personal.log_correction, "C"),
        Action(personal.update_belief, "C", "C"),
        Action(personal.get_user_model, "IH", "H"),
        Action(personal.get_patterns, "HVT", "H"),
        Action(personal.get_conversations, "IVN", "V"),
        Action(personal.full_refresh, "N", "N"),
        Action(personal.verify_beliefs, "IN", "N"),
        Action(dream.dream, "INV", "I"),
        Action(dream.undo_dream, "INV", "I"),
        Action(teamwork.get_roster, "IT", "T"),
        Action(teamwork.get_team_decisions, "ITV", "T"),
        Action(teamwork.get_team_patterns, "IT", "T"),
        Action(teamwork.get_agent_memory, "IT", "T"),
        Action(teamwork.wake_check, "IT", "T"),
        Action(teamwork.validate_system, "IT", "T"),
        Action(teamwork.search_team_memory, "IT", "T"),
        Action(teamwork.add_teammate, "IT", "T"),
        Action(teamwork.store_team_decision, "T", "T"),
        Action(teamwork.store_agent_memory, "T", "T"),
        Action(teamwork.store_team_pattern, "T", "T"),
        Action(waking.wake_team, "T", "T"),
    )
}


def detect(context: str, *, names_project: bool, names_team: bool) -> str:
    scores = {
        letter: sum(
            worth
            for worth, cues in zip((3, 2, 1), state.cues, strict=True)
            for cue in cues.split(",")
            if notation.mentions(context, cue)
        )
        for letter, state in STATES.items()
    }
    scores["P"] += 3 * names_project
    scores["T"] += 3 * names_team
    best = max(scores, key=lambda letter: scores[letter])
    return best if scores[best] else "I"


def signatures(letter: str) -> list[str]:
    return [
        f"{name}({', '.join(given + '?' * (not required) for given, required in action.parameters.items())})"
        for name, action in ACTIONS.items()
        if letter in action.open_in
    ]
