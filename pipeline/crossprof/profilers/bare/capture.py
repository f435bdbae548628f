"""This module runs a program under a stopwatch, in place of a profiler."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from crossprof.model import config
from crossprof.model.board_facts import InstalledProfiler
from crossprof.model.findings import Finding
from crossprof.model.profilers import BARE
from crossprof.model.table import CPU_TIME, PEAK_MEMORY, WALL_TIME, metric_row, run_table
from crossprof.profilers.capture.recording import OUT, Profiler, Recording
from crossprof.profilers.reading import Reading, Request

_USAGE = "usage"  # stopwatch.sh writes this file.


class Bare(Profiler):
    tool = BARE

    @classmethod
    def on_any_board(cls, settings: config.Profile) -> Self:
        """Return the stopwatch, which needs only a shell, and root only if the user asks for it."""
        return cls(InstalledProfiler(BARE, "/bin/sh", version=None), settings, bool(settings.root))

    def recording(self, program: Sequence[str], settings: config.Profile) -> Recording:
        stopwatch = Path(__file__).with_name("stopwatch.sh").read_text(encoding="utf-8")
        stop_after = settings.duration and (settings.delay or 0) + settings.duration
        return Recording((self.path, "-c", stopwatch, f"{OUT}/{_USAGE}", *program), stop_after=stop_after)

    def cautions(self) -> list[Finding]:
        findings = []
        if unused := [f"`{key}`" for key in ("delay", "trigger") if getattr(self.settings, key)]:
            message = f"Without a profiler the whole run is measured, in spite of {' and '.join(unused)}."
            findings.append(Finding("window-unused", "note", message, stage="configure"))
        if self.settings.duration:
            message = "If `duration` stops the program, its wall time says nothing of its speed."
            fix = "Judge it by a number that it prints, under [app.metrics]."
            findings.append(Finding("fixed-wall-time", "note", message, fix, stage="configure"))
        return findings

    def _read(self, folder: Path, request: Request) -> Reading:
        """Read what was measured. That is nothing if the stopwatch had to be killed with the program."""
        file = folder / _USAGE
        numbers = file.read_text(encoding="ascii").split() if file.exists() else []
        wall_ns, cpu_us, peak_kib = map(int, numbers or (0, 0, 0))
        rows = []
        if wall_ns > 0:
            rows.append({"kind": "total", "name": WALL_TIME, "count": 1, "total_ns": wall_ns})
        if peak_kib:
            rows.append(metric_row(PEAK_MEMORY, peak_kib * 1024 / 1e6, "MB"))
        if cpu_us:
            rows.append(metric_row(CPU_TIME, cpu_us / 1e6, "s"))
        return Reading(run_table(rows), profiler=BARE)
