"""A SOURCE on the command line: a profiler's file, a folder of them, or `ID[:BUILD][@BOARD]`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from crossprof.analysis.samples import Sample, samples_of
from crossprof.findings import Finding, Status, UsageError, has_errors
from crossprof.profilers.read import read
from crossprof.profilers.reading import Reading
from crossprof.table import Kind, label_run

if TYPE_CHECKING:  # files are summarised without loading pydantic
    from crossprof.store import Experiment, Store

MOST_FILES = 1000
_EXPORTED = (".nsys-rep", ".qdrep")


@dataclass(frozen=True)
class Source:
    name: str  # as typed, but without the build and the board
    samples: Sequence[Sample]
    findings: Sequence[Finding]

    @property
    def status(self) -> Status:
        return Status.NOTHING_MEASURED if has_errors(self.findings) else Status.OK


@dataclass(frozen=True)
class Loader:
    config: Path | None
    store_folder: Path | None
    frame: str | None
    skip: int
    kinds: Collection[Kind] | None = None

    def __post_init__(self) -> None:
        if self.skip < 0 or (self.skip and not self.frame):
            message = "--skip counts frames, so it needs --frame and cannot be negative."
            raise UsageError(
                "bad-usage", message, "Name an NVTX range or a kernel with --frame.", stage="configure"
            )

    def load(self, text: str) -> Source:
        path = Path(text)
        if not os.path.exists(text):  # noqa: PTH110 - unlike Path's, it takes names too long for a file
            return self._stored(text, *self._find(text))
        if (path / "manifest.json").is_file():
            from crossprof.store import Experiment

            return self._stored(text, Experiment(path), "")
        return self._files(text, path)

    def suspect(self, sample: Sample) -> Experiment | None:
        """The experiment that the sample's own is a repeat of, if the store has it."""
        confirms = sample.manifest.confirms if sample.manifest else None
        return self._store.find(confirms) if confirms and (self._store.folder / confirms).is_dir() else None

    @cached_property
    def _store(self) -> Store:
        from crossprof.config import load
        from crossprof.store import Store

        return Store(self.store_folder or load(self.config, required=False).store_folder())

    def _find(self, text: str) -> tuple[Experiment, str]:
        """The experiment, and the rest of the text. A label may itself hold a colon or an at sign."""
        for cut in (*(found.start() for found in re.finditer("[:@]", text)), len(text)):
            try:
                return self._store.find(text[:cut]), text[cut:]
            except UsageError as error:
                if error.finding.code != "unknown-experiment":
                    raise
        raise UsageError(
            "unknown-source",
            f"{text!r} is not a file or a folder, nor an experiment in {self._store.folder}.",
            "Check the path. `crossprof history` lists the experiments, and --store names another store.",
            stage="read",
            related=self._store.findings,
        )

    def _stored(self, text: str, experiment: Experiment, choice: str) -> Source:
        manifest = experiment.manifest
        if self.frame and (self.frame, self.skip) != (manifest.frame, manifest.skip):
            raise UsageError(
                "bad-usage",
                f"--frame and --skip are for files. {manifest.id} was cut into frames when it was measured.",
                "Use `compare --per NAME`, or give the profiler's own files under its raw/ folder.",
                stage="read",
            )
        every = samples_of(experiment)
        samples = [s for s in every if choice in ("", f":{s.build}", f"@{s.board}", f":{s.build}@{s.board}")]
        if not samples:
            raise UsageError(
                "unknown-source",
                f"The experiment {manifest.id} has no {choice!r}.",
                f"Builds: {', '.join(manifest.builds)}. Boards: {', '.join(manifest.boards)}.",
                stage="read",
            )
        findings = [*(self._store.findings if "_store" in vars(self) else ()), *_remembered(samples)]
        if self.kinds:
            samples = [replace(s, table=s.table.filter(pl.col("kind").is_in(self.kinds))) for s in samples]
        return Source(text.removesuffix(choice), samples, findings)

    def _files(self, text: str, path: Path) -> Source:
        readings, findings = self._read_folder(path) if path.is_dir() else ({path: self._read(path)}, [])
        first_path, first = next(iter(readings.items()))
        findings += [finding for reading in readings.values() for finding in reading.findings]
        if first.gpu_work is False:
            findings.append(_no_gpu_work(text, ranges=not read(first_path, kinds=["nvtx"]).table.is_empty()))
        label = path.resolve().name if path.name in ("", "..") else path.name
        runs = enumerate(readings.values(), 1)
        table = pl.concat(
            label_run(each.table, board=None, build=label, round=number) for number, each in runs
        )
        sample = Sample(label, table, first.profiler, first.counters, first.device)
        return Source(text, [sample], list(dict.fromkeys(findings)))

    def _read(self, path: Path) -> Reading:
        return read(path, kinds=self.kinds, frame=self.frame, skip=self.skip)

    def _read_folder(self, folder: Path) -> tuple[dict[Path, Reading], list[Finding]]:
        readings, failures = {}, []
        for path in _run_files(folder):
            try:
                readings[path] = self._read(path)
            except UsageError as error:
                failures.append(error)
        if not readings:
            raise failures[0]
        skipped = [replace(error.finding, code="skipped-file", severity="warning") for error in failures]
        if any(reading.gpu_work for reading in readings.values()):
            for path in [path for path, reading in readings.items() if not reading.gpu_work]:
                del readings[path]
                message = "It holds no kernels, unlike the other runs, so it is left out."
                skipped.append(Finding("skipped-file", "warning", message, None, "read", path=str(path)))
        _check_alike(folder, readings.values())
        return readings, skipped


def _run_files(folder: Path) -> list[Path]:
    files = {path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")}
    # A report and its export are one run.
    runs = [path for path in files if not (path.suffix in _EXPORTED and path.with_suffix(".sqlite") in files)]
    if not 0 < len(runs) <= MOST_FILES:
        raise UsageError(
            "unreadable-file",
            f"{folder} holds {len(runs)} files, and a folder of runs holds from 1 to {MOST_FILES}.",
            "Give a folder with one profiler's file for each run of one build.",
            stage="read",
            path=folder,
        )
    return sorted(runs, key=lambda path: (len(path.name), path.name))  # run9 before run10


def _check_alike(folder: Path, readings: Collection[Reading]) -> None:
    tools = {reading.profiler + " metrics" * reading.counters for reading in readings}
    devices = {reading.device for reading in readings if reading.device}
    if mixed := next((sorted(kinds) for kinds in (tools, devices) if len(kinds) > 1), None):
        raise UsageError(
            "mixed-runs",
            f"{folder} mixes runs from {' and '.join(mixed)}.",
            "Keep each board's and each profiler's runs in a folder of their own.",
            stage="read",
            path=folder,
        )


def _no_gpu_work(name: str, *, ranges: bool) -> Finding:
    return Finding(
        "no-gpu-work",
        "warning" if ranges else "error",
        f"{name} holds no kernel or graph" + (", so its NVTX ranges time only the CPU." if ranges else "."),
        "Check that the program runs kernels while it is captured, that CUDA was traced, and that the "
        "profiler had the rights it needs. `crossprof explain LOG` reads the profiler's own output.",
        "read",
    )


def _remembered(samples: Sequence[Sample]) -> Iterator[Finding]:
    """What the experiment had to say about these builds. Its errors are history, so they only warn."""
    manifest = samples[0].manifest
    assert manifest
    for finding in manifest.findings:
        if any(finding.board in (None, s.board) and finding.build in (None, s.build) for s in samples):
            yield replace(finding, severity="warning") if finding.severity == "error" else finding
    if all(sample.table.is_empty() for sample in samples):
        message = f"The experiment {manifest.id} has no run of the builds asked for."
        yield Finding("nothing-measured", "error", message, "Measure again.", "read")
    if not manifest.finished:
        message = f"The experiment {manifest.id} is not finished."
        yield Finding("unfinished", "warning", message, "`crossprof profile --resume` finishes it.", "read")
    told = any(finding.code == "no-gpu-work" for finding in manifest.findings)
    kinds = {kind for sample in samples if sample.usable for kind in sample.table["kind"].unique()}
    if kinds and not kinds & {"kernel", "graph"} and not (told and "nvtx" in kinds):
        # It was measured with `gpu = false`, so there is nothing to mend.
        yield replace(_no_gpu_work(manifest.id, ranges="nvtx" in kinds), fix=None)
