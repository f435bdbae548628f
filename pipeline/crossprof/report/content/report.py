"""A report is what every format is given to render."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from crossprof.analysis.result import Result
from crossprof.report.content.records import Record
from crossprof.report.content.sections import Section

if TYPE_CHECKING:  # Only `history` loads NumPy.
    from crossprof.analysis.trends import History


@dataclass(frozen=True)
class Report:
    """A format takes the shape that suits it. The sections and the records are made only if it asks."""

    subject: "Result | History"
    sections: Callable[[], Sequence[Section]]  # These are for people to read.
    records: Callable[[], Iterable[Record]]  # These form one flat table, for programs.
