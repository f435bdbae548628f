"""Sums up one run's conditions, from the lines of conditions.sh and of tegrastats."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

from crossprof.model.manifest import Conditions

_INPUT_RAILS = ("POM_5V_IN", "VDD_IN", "VIN")
_NOT_SUMMED = ("NC", "VDDQ_VDD2_1V8AO")  # One is unconnected, and the other is a part of VIN_SYS_5V0.
_RAIL = re.compile(r"(?<!\S)([A-Z]\w*) (\d+)(?:mW)?(?:/\d+(?:mW)?)+(?!\S)")
_SENSOR = re.compile(r"(?<!\S)(?!PMIC)[A-Za-z]\w*@(\d+(?:\.\d+)?)C")
_SMI_SLOWDOWNS = {0x08: "hardware slowdown", 0x60: "thermal slowdown", 0x80: "power brake"}
_SAG = 0.95  # A locked clock below this share of its setting has been throttled.


@dataclass(frozen=True)
class _Reading:
    """One line of tegrastats. Without root it leaves out clocks, and on some boards power."""

    gpu_busy: bool
    mhz: dict[str, float]
    temperatures: list[float]
    watts: float | None


def script() -> str:
    """Return the shell functions that print the lines."""
    return Path(__file__).with_name("conditions.sh").read_text(encoding="utf-8")


def _reading(line: str) -> _Reading:
    fields = dict(re.findall(r"(CPU(?= \[)|GR3D_FREQ|EMC_FREQ) (\S+)", line))
    mhz = {}
    for clock, field in (("gpu", "GR3D_FREQ"), ("cpu", "CPU"), ("emc", "EMC_FREQ")):
        if fastest := max(map(float, re.findall(r"[@\[,](\d+)(?![\d%])", fields.get(field, ""))), default=0):
            mhz[clock] = fastest
    rails = {name: int(now) / 1000 for name, now in _RAIL.findall(line) if name not in _NOT_SUMMED}
    inputs = [rails[name] for name in _INPUT_RAILS if name in rails]
    return _Reading(
        gpu_busy=bool(re.match("[1-9]", fields.get("GR3D_FREQ", ""))),
        mhz=mhz,
        temperatures=[float(value) for value in _SENSOR.findall(line)],
        watts=inputs[0] if inputs else sum(rails.values()) or None,
    )


def _readings(tegrastats: str) -> list[_Reading]:
    whole_lines = tegrastats.rpartition("\n")[0] or tegrastats  # It may be killed in mid-line.
    return [_reading(line) for line in whole_lines.splitlines() if "RAM " in line]


def working_watts(tegrastats: str) -> float | None:
    """Return the mean power from the first reading in which the GPU was busy to the last.

    That leaves out the time in which a profiler starts, and writes its report.
    """
    readings = _readings(tegrastats)
    busy = [index for index, reading in enumerate(readings) if reading.gpu_busy]
    working = readings[busy[0] : busy[-1] + 1] if busy else []
    watts = [reading.watts for reading in working if reading.watts is not None]
    return fmean(watts) if watts else None


def conditions(lines: str, tegrastats: str, seconds: float) -> Conditions:
    """Sum up a run that took `seconds`. `lines` holds a snapshot, the samples and another snapshot."""
    said: dict[str, list[str]] = defaultdict(list)
    for line in lines.splitlines():
        key, _, text = line.partition(" ")
        said[key].append(text.strip())
    readings = _readings(tegrastats)

    ranges = [text.split() for text in said["range"] if len(text.split()) == 3]
    gpu_range = next((it for it in ranges if it[0] == "gpu"), None)
    locked = all(low == high for _, low, high in ranges) if gpu_range else None
    temperatures = [
        *(value / 1000 for value in _numbers(said["temperature"])),
        *_numbers([text.split(",")[0] for text in said["smi"]]),
        *(value for reading in readings for value in reading.temperatures),
    ]
    watts = [reading.watts for reading in readings if reading.watts is not None]
    return Conditions(
        power_mode=next(iter(said["mode"]), None),
        clocks_locked=locked,
        gpu_mhz=_mhz("gpu", said, readings, locked),
        cpu_mhz=_mhz("cpu", said, readings, locked),
        emc_mhz=_mhz("emc", said, readings, locked),
        temperature_c=max(temperatures, default=None),
        power_w=round(fmean(watts), 3) if watts else None,
        energy_j=round(fmean(watts) * seconds, 3) if watts and seconds > 0 else None,
        throttled=_throttling(said, gpu_range),
        over_current_per_s=_over_current_rate(said["over-current"], seconds),
    )


def _numbers(texts: list[str]) -> list[float]:
    return [float(text) for text in texts if text.isdecimal()]


def _mhz(
    clock: str, said: dict[str, list[str]], readings: list[_Reading], locked: bool | None
) -> float | None:
    """Return a clock's median while the GPU worked, or else over the whole run.

    A reading at rest counts only if the clock is locked.
    """
    working = [reading for reading in readings if reading.gpu_busy] or readings
    hertz = _numbers(said[clock]) or (_numbers(said[f"idle-{clock}"]) if locked else [])
    values = [reading.mhz[clock] for reading in working if clock in reading.mhz]
    values = values or [value / 1e6 for value in hertz if value]
    return round(median(values), 1) if values else None


def _over_current_rate(lines: list[str], seconds: float) -> float | None:
    """Return the events per second, from each counter's readings before and after the run.

    A run counts as at least a second long, since one stray event in a few milliseconds is no rate.
    """
    readings: dict[str, list[float]] = defaultdict(list)
    for counter, _, count in (text.partition(" ") for text in lines):
        readings[counter] += _numbers([count])
    rises = [max(counts[-1] - counts[0], 0) for counts in readings.values() if len(counts) > 1]
    return round(sum(rises) / max(seconds, 1), 3) if rises else None


def _throttling(said: dict[str, list[str]], gpu_range: list[str] | None) -> tuple[str, ...]:
    """List what slowed the board during the run."""
    causes = [f"heat ({device})" for device in said["throttle"]]
    for mask in re.findall("0x[0-9a-fA-F]+", " ".join(said["smi"])):
        causes += [cause for bits, cause in _SMI_SLOWDOWNS.items() if int(mask, 16) & bits]
    if gpu_range:
        _, low, high = gpu_range
        locked = low == high and low.isdecimal()
        if locked and any(0 < hz < _SAG * float(low) for hz in _numbers(said["gpu"])):
            causes.append("the locked GPU clock fell")
    if len(set(said["mode"])) > 1:
        causes.append("the power mode changed")
    return tuple(dict.fromkeys(causes))
