"""These functions parse numbers as profilers and spreadsheets write them, in any locale and unit."""

import re
from collections.abc import Iterable
from functools import lru_cache

_NUMBER_AND_UNIT = re.compile(r"(-?\d[\d.,]*)([eE][-+]?\d+)?([^\d.,]*)")
SPACING = re.compile(r"[\s'’]")
# A number has one form for each decimal mark. Some locales group digits by four, and India's by two.
NUMBER_FORMS = {
    ".": re.compile(r"-?(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3}|[1-9]\d{0,3}(,\d{4})+)(\.\d+)?"),
    ",": re.compile(r"-?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"),
}

_SCALES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_TIMES = {"n": 1.0, "u": 1e3, "μ": 1e3, "m": 1e6, "": 1e9}
_UNITS = {
    **{prefix + name: (ns, "ns") for prefix, ns in _TIMES.items() for name in ("s", "sec", "second")},
    **{f"{prefix}hz": (scale, "hz") for prefix, scale in _SCALES.items()},
    **{f"{prefix}byte": (scale, "byte") for prefix, scale in _SCALES.items()},
    # nvprof's KB is 1024 bytes, unlike ncu's Kbyte.
    **{f"{prefix}b": (1024.0**power, "byte") for power, prefix in enumerate(_SCALES)},
}


@lru_cache(maxsize=1 << 16)
def meanings(text: str) -> tuple[dict[str, float], str]:
    """Return the number in a cell under each decimal mark that fits it, and the unit that follows it."""
    match = _NUMBER_AND_UNIT.fullmatch(SPACING.sub("", text))
    if not match:
        return {}, ""
    digits, exponent, unit = match.groups("")
    values = {
        mark: float(digits.replace("," if mark == "." else ".", "").replace(",", ".") + exponent)
        for mark, form in NUMBER_FORMS.items()
        if form.fullmatch(digits)
    }
    return values, unit


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the marks that these cells show beyond doubt to be decimal."""
    found = (meanings(cell)[0] for cell in cells if "." in cell or "," in cell)
    return {mark for values in found if len(values) == 1 for mark in values}


def in_base_unit(value: float, unit: str) -> tuple[float, str]:
    """Convert to nanoseconds, bytes, hertz or a rate per second. Other units stay as they are."""
    factor, base = base_unit(unit)
    # Twelve digits keep all that a profiler prints, without the noise of the multiplication.
    return (value if factor == 1 else float(f"{value * factor:.12g}")), base


@lru_cache(maxsize=256)
def base_unit(unit: str) -> tuple[float, str]:
    """Return the factor that turns this unit into its base unit, and that unit."""
    amount, _, per = unit.partition("/")
    factor, amount = _UNITS.get(amount.casefold(), (1.0, amount))
    per_ns, per_unit = _UNITS.get(per.casefold(), (1.0, per))
    if per_unit == "ns":
        return factor * 1e9 / per_ns, "hz" if amount == "cycle" else f"{amount}/s"
    return factor, f"{amount}/{per}" if per else amount
