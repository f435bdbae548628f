"""Finds the stored experiment that `ID[:BUILD][@BOARD]` names. No other name hides a label silently."""

import re
from dataclasses import dataclass
from functools import cached_property

from crossprof.model.findings import Finding, UsageError
from crossprof.store import Experiment, Store

_LATEST = re.compile(r"latest(~\d+)?")


@dataclass(frozen=True)
class Match:
    experiment: Experiment
    choice: str  # This is the rest of the text: `:BUILD`, `@BOARD`, both or neither.

    @property
    def exists(self) -> bool:
        return any(chooses(self.choice, cell.build, cell.board) for cell in self.experiment.heading.cells)


def chooses(choice: str, build: str, board: str | None) -> bool:
    return choice in ("", f":{build}", f"@{board}", f":{build}@{board}")


class Lookup:
    def __init__(self, store: Store) -> None:
        self.store = store

    @cached_property
    def labelled(self) -> dict[str, Experiment]:
        """Map each label to its newest experiment.

        It lists a store of its own, so that damaged experiments which nobody asked for are not reported.
        """
        oldest_first = Store(self.store.folder).experiments()
        return {each.heading.label: each for each in oldest_first if each.heading.label}

    def find(self, text: str) -> tuple[Match, list[Finding]]:
        """Return the experiment that the text names, and a warning for each other that it could name.

        An id or `latest` comes first, and then the longest label, which may itself hold `:` or `@`.
        """
        cuts = [*(found.start() for found in re.finditer("[:@]", text)), len(text)]
        names = [(text[:cut], text[cut:]) for cut in reversed(cuts)]
        matches = [Match(self.labelled[name], rest) for name, rest in names if name in self.labelled]
        shortest, rest = names[-1]
        try:
            plain = Match(self.store.find(shortest), rest)
            if is_reserved(shortest) or shortest not in self.labelled:
                matches.insert(0, plain)
        except UsageError as error:
            if not matches:
                raise self._unknown(text) if error.finding.code == "unknown-experiment" else error from None
        chosen, *others = [match for match in matches if match.exists] or matches[:1]
        hidden = [each.experiment for each in others if each.experiment.folder != chosen.experiment.folder]
        return chosen, [
            ambiguous(text, f"the experiment {chosen.experiment.heading.id}", each) for each in hidden
        ]

    def _unknown(self, text: str) -> UsageError:
        return UsageError(
            "unknown-source",
            f"{text!r} is not a file or a folder, nor an experiment in {self.store.folder}.",
            "Check the path. `crossprof history` lists the experiments, and --store names another store.",
            stage="read",
            related=self.store.findings,
        )


def is_reserved(label: str) -> bool:
    """Tell whether the label, given as a source, would mean one of the newest experiments instead."""
    return bool(_LATEST.fullmatch(label))


def ambiguous(text: str, taken: str, hidden: Experiment) -> Finding:
    heading = hidden.heading
    other = f"the experiment labelled {heading.label!r}" if heading.label else "a stored experiment"
    message = f"{text!r} is taken as {taken}, but it could also mean {other}."
    return Finding(
        "ambiguous-source", "warning", message, f"For that one, give its id, {heading.id}.", "read"
    )
