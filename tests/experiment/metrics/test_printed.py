"""Reading numbers from lines of output, and the patterns that say where they are."""

import polars as pl
import pytest

from crossprof.board.jobs import telemetry
from crossprof.experiment.metrics.energy import energy_rows
from crossprof.experiment.metrics.printed import keyword, printed_rows
from crossprof.model import table
from crossprof.model.config import App, Metric
from crossprof.model.findings import CaptureError, UsageError

ANY, DIGITS = r"FPS: (\S+)", r"FPS: ([\d.]+)"


def read(pattern, *lines):
    (row,) = printed_rows(lines, {"fps": Metric(pattern=pattern)}, ["fps"])
    return row["value"]


@pytest.mark.parametrize(
    ("pattern", "line", "value"),
    [
        (DIGITS, "FPS: 30.5.\n", 30.5),
        (DIGITS, "FPS: 30, 12 dropped", 30),
        (DIGITS, "\x1b[1;32mFPS:\x1b[0m 30", 30),
        (DIGITS, "FPS: 1 FPS: 2 FPS: 90", 2),
        (ANY, "FPS: 0", 0),
        (ANY, "FPS: -4", -4),
        (ANY, "FPS: 1.2e+03", 1200),
        (ANY, "FPS: 1,250", 1250),
        (ANY, "FPS: 1,250,000.5", 1250000.5),
        (ANY, "FPS: 29,97", 29.97),
        (ANY, "FPS: 0,250", 0.25),
        (ANY, "FPS: 1.250,5", 1250.5),
        (r"frame,(\d+),", "frame,30,125", 30),
        (r"(\d+) fps", "camera-30 fps", 30),
    ],
)
def test_a_number_is_read_as_it_was_meant(pattern, line, value):
    assert read(pattern, line) == value


@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        *((ANY, f"FPS: {text}") for text in ("nan", "inf", "1e999", "n/a", "1.2.3")),
        *((DIGITS, f"FPS: {text}") for text in ("...", "1,250", "1.2e+03", "29,97")),
        *((r"([\d.]+) fps", f"at {text} fps") for text in ("1,250", "1e+03", "-5")),
        (r"FPS: (\d+)", "FPS: 29.97"),
    ],
)
def test_text_or_a_part_of_a_number_is_refused(pattern, line):
    with pytest.raises(CaptureError) as raised:
        read(pattern, line)
    assert raised.value.finding.code == "metric-not-a-number"


def test_a_metric_that_the_user_did_not_ask_for_may_be_absent():
    assert printed_rows(["FPS: nan"], {"fps": Metric(pattern=ANY)}, []) == []


@pytest.mark.parametrize(
    ("pattern", "word"),
    [
        (DIGITS, "FPS"),
        (r"\bframes?\s+(\d+)", "frame"),
        (r"(?i)(?:throughput|rate) is (\d+)", "is"),
        (r"[abcdef\](]x{0,2}ms(\d+)", "ms"),
        (r"fps (\d+)|none", ""),
        (r"(?x) (\d+) # the rate", ""),
        (r"\xbbfps(\d+)", ""),
    ],
)
def test_the_keyword_is_in_every_match(pattern, word):
    assert keyword(pattern) == word


@pytest.mark.parametrize(
    ("name", "pattern", "cause"),
    [
        ("fps", "FPS: (", "not a regular expression"),
        ("fps", r"FPS: \d+", "has no group"),
        ("fps", r"(FPS): (\d+)", "has 2 groups"),
        ("fps", "\bFPS: (.+)", "single quotes"),
        *((name, ANY, "not free") for name in (*table.BUILT_IN_METRICS, table.WALL_TIME)),
    ],
)
def test_a_bad_metric_is_refused_with_the_configuration(name, pattern, cause):
    with pytest.raises(UsageError, match=cause):
        App.checked({"metrics": {name: {"pattern": pattern}}}, "crossprof.toml")


def test_energy_under_a_profiler_is_of_the_working_time_and_per_frame():
    readings = [(0, 2000), (90, 9000), (0, 6000), (90, 9000), (0, 3000)]
    lines = [f"RAM 1/2MB GR3D_FREQ {load}% VDD_IN {mw}mW/1mW\n" for load, mw in readings]
    watts = telemetry.working_watts("".join(lines))
    wall = table.run_table([{"kind": "total", "name": "wall time", "count": 1, "total_ns": 2e9}])
    frames = table.run_table([{"kind": "total", "name": "frame time", "count": 100, "total_ns": 1e9}])
    assert [(row["value"], row["unit"]) for row in energy_rows(wall, watts)] == [(16, "J")]
    assert energy_rows(pl.concat([wall, frames]), watts)[0]["value"] == 0.16
    assert energy_rows(wall, telemetry.working_watts(lines[0])) == []
