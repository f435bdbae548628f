"""These functions say when a file's cut names or rounded times limit what a comparison can show."""

import math
import re
from collections.abc import Iterable

from crossprof.model.findings import Finding
from crossprof.profilers.parsing.csv_table import CsvRow

# A coarser step than this share of a time is worth a note, beside the usual threshold of 3%.
NOTABLE_STEP = 0.005


def cut_names(names: Iterable[str], fix: str) -> tuple[Finding, ...]:
    """Note the names that a profiler shortened, or that a terminal's edge cut inside their brackets."""
    cut = [name for name in names if name.endswith(("…", "...")) or name.count("(") != name.count(")")]
    if not cut:
        return ()
    message = "Long names are cut short, so their rows may not pair with those of a file that has them whole."
    if len(set(cut)) < len(cut):
        message += " Rows whose names became the same are added together."
    return (Finding("cut-names", "note", message, fix, "read"),)


def rounded_times(rows: Iterable[CsvRow], *columns: str, fix: str) -> tuple[Finding, ...]:
    """Note times that are printed with so few digits that one step in the last is a notable change."""
    digits = (re.sub(r"\D", "", row.text(*columns)) for row in rows)
    step = max((1 / max(float(each), 1) for each in digits if each), default=0)
    if step <= NOTABLE_STEP:
        return ()
    message = (
        f"Times are rounded, so a change of up to {math.ceil(100 * step)}% in a row may be only rounding."
    )
    return (Finding("rounded-times", "note", message, fix, "read"),)
