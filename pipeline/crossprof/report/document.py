"""What a command hands to the front end."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from crossprof.model.findings import Finding, Status

if TYPE_CHECKING:
    from rich.console import RenderableType

View = Callable[[], "RenderableType"]
JSON_SCHEMA = 1


@dataclass(frozen=True)
class Document:
    """A result. `fields` joins `schema` and `findings` in the JSON; each view renders another format.

    The front end prints the findings below the `table` view. Other views hold their own.
    """

    findings: Sequence[Finding] = ()
    status: Status = Status.OK
    fields: Mapping[str, Any] = field(default_factory=dict)
    views: Mapping[str, View] = field(default_factory=dict)

    def json(self) -> str:
        findings = [asdict(finding) for finding in self.findings]
        document = {"schema": JSON_SCHEMA, **self.fields, "findings": findings}
        return json.dumps(document, indent=2, allow_nan=False) + "\n"
