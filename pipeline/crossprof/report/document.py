"""What a command hands to the front end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from crossprof.findings import Finding, Status

if TYPE_CHECKING:
    from rich.console import RenderableType

Format = Literal["table", "json", "csv", "markdown", "html", "junit"]


@dataclass(frozen=True)
class Document:
    """A result. `fields` joins `schema` and `findings` in the JSON; each view renders another format.

    The front end prints the findings below the `table` view. Other views hold their own.
    """

    findings: Sequence[Finding] = ()
    status: Status = Status.OK
    fields: Mapping[str, Any] = field(default_factory=dict)
    views: Mapping[Format, Callable[[], "RenderableType"]] = field(default_factory=dict)
