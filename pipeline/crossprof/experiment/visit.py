"""One board's share of an experiment: hold it, deploy, prepare, warm up, and run the rounds."""

import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from crossprof.board import prepare
from crossprof.board.deploy import Layout, deploy
from crossprof.board.hold import Hold, HoldLost
from crossprof.config import Prepare, Profile, Project
from crossprof.events import Progress
from crossprof.experiment import layouts, throttling
from crossprof.experiment.journal import CellFailure, Journal
from crossprof.experiment.plan import order
from crossprof.experiment.runner import Runner
from crossprof.experiment.station import Station
from crossprof.findings import BoardError, has_errors
from crossprof.manifest import Round
from crossprof.profilers.choose import hottest
from crossprof.table import label_run

WARM_UP = 0  # the number of the round that is thrown away
_ATTEMPTS = 3


class Visit:
    def __init__(
        self, project: Project, station: Station, journal: Journal, builds: Mapping[str, Layout]
    ) -> None:
        self._project = project
        self._station = station
        self._journal = journal
        self._layouts = builds
        self._runners: dict[str, Runner] = {}
        self._hold: Hold | None = None
        self._cancelled = threading.Event()

    def run(self) -> None:
        try:
            self._measure_persistently()
        except BoardError as error:
            if not self._cancelled.is_set():
                self._journal.fail(None, CellFailure("board-failed", error.findings))
        else:
            self._conclude()

    def cancel(self) -> None:
        """Stop now, from another thread. Finished rounds stay, and the rest stays pending."""
        self._cancelled.set()
        if self._hold:
            self._hold.release()

    def _measure_persistently(self) -> None:
        """A board that let go of us is taken again, and the round in progress repeated."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                self._measure()
                return
            except HoldLost:
                if self._cancelled.is_set() or not attempts_left:
                    raise
                self._journal.notify(Progress("capture", "the board let go; taking it again"))

    def _measure(self) -> None:
        plan, journal, station = self._journal.plan, self._journal, self._station
        finished = {each.number for each in plan.rounds if each.board == journal.board}
        numbers = [number for number in range(1, plan.planned_rounds + 1) if number not in finished]
        if not (numbers and journal.pending()):
            return
        hold = self._hold = Hold(station.link, station.facts, station.settings, journal.notify)
        with tempfile.TemporaryDirectory(prefix="crossprof-") as scratch:
            try:
                journal.add(hold.take(f"experiment {plan.id}", root=station.root, password=station.password))
                if self._cancelled.is_set():
                    raise HoldLost
                self._set_up(hold, Path(scratch))
                self._rounds([WARM_UP, *numbers], self._profile_settings(Path(scratch)))
            finally:
                journal.add(hold.release())

    def _set_up(self, hold: Hold, scratch: Path) -> None:
        app, station, journal = self._project.config.app, self._station, self._journal
        builds = {cell.build: self._layouts[cell.build] for cell in journal.pending()}
        deploy(hold, layouts.project_folder(self._project, station), list(builds.values()), journal.notify)
        self._runners = {
            build: Runner(build, layout, app, station, hold, journal, scratch)
            for build, layout in builds.items()
        }
        if app.prepare:
            self._prepare(app.prepare)

    def _prepare(self, step: Prepare) -> None:
        """Builds share the outputs made for the first, so that all are timed with the same engine."""
        facts, shared = self._station.facts, None
        for cell in self._journal.pending():
            own = cell.built.key if step.per_build and cell.built else None
            key = shared or prepare.cache_key(
                step, self._layouts[cell.build], facts.machine_id, facts.state, own
            )
            with self._sparing_the_others(cell.build):
                hashes = self._runners[cell.build].prepare(step, key)
                self._journal.set(cell.build, inputs={**cell.inputs, **hashes})
                shared = None if step.per_build else key

    def _profile_settings(self, scratch: Path) -> Profile:
        """A close look that names no kernels takes the hottest of each build's trace."""
        settings, tracer = self._project.config.profile, self._station.tracer
        if tracer:
            self._journal.notify(
                Progress("capture", f"tracing with {tracer.tool} to find the hottest kernels")
            )
            kernels: list[str] = []
            for build, runner in list(self._runners.items()):
                with self._sparing_the_others(build):
                    _, trace = runner.measure(
                        tracer, settings.model_copy(update={"args": ()}), scratch / "trace"
                    )
                    kernels += hottest(trace)
            settings = settings.model_copy(update={"kernels": tuple(dict.fromkeys(kernels))})
        for build, runner in self._runners.items():
            self._journal.set(build, command=tuple(runner.command_line(self._station.profiler, settings)))
        return settings

    def _rounds(self, numbers: Sequence[int], settings: Profile) -> None:
        planned = self._journal.plan.planned_rounds
        for done, number in enumerate(numbers):
            if not self._runners:
                return
            title = "warm-up" if number == WARM_UP else f"round {number} of {planned}"
            self._journal.notify(Progress("capture", title, done=done, total=len(numbers)))
            if number == WARM_UP:
                self._warm_up(settings)
            else:
                self._round(number, settings)
        self._journal.notify(Progress("capture", "done", done=len(numbers), total=len(numbers)))

    def _in_order(self, number: int) -> list[str]:
        return [build for build in order(self._journal.plan, number) if build in self._runners]

    def _warm_up(self, settings: Profile) -> None:
        for build in self._in_order(WARM_UP):
            with self._sparing_the_others(build):
                self._runners[build].warm_up(self._station.profiler, settings)

    def _round(self, number: int, settings: Profile) -> None:
        journal, experiment = self._journal, self._journal.experiment
        runs, tables = [], []
        for build in self._in_order(number):
            raw = experiment.raw_folder(journal.board, build, number)
            with self._sparing_the_others(build):
                run, reading = self._runners[build].measure(self._station.profiler, settings, raw)
                journal.add(reading.findings, build)
                runs.append(run)
                tables.append(label_run(reading.table, board=journal.board, build=build, round=number))
        if runs:
            dropped = throttling.reason_to_drop(runs, self._station.settings, journal.plan.compare)
            record = Round(board=journal.board, number=number, runs=tuple(runs), dropped=dropped)
            experiment.add_round(record, pl.concat(tables))

    @contextmanager
    def _sparing_the_others(self, build: str) -> Iterator[None]:
        try:
            yield
        except CellFailure as failure:
            if self._cancelled.is_set():  # it was we who ended the run
                raise HoldLost from failure
            self._journal.fail(build, failure)
            del self._runners[build]

    def _conclude(self) -> None:
        journal = self._journal
        rounds = [each for each in journal.plan.rounds if each.board == journal.board]
        if journal.pending():
            findings = throttling.findings(rounds, self._station.settings, journal.plan.compare)
            if has_errors(findings):
                journal.fail(None, CellFailure("nothing-measured", findings))
            journal.add(findings)
        journal.set(None, status="ok")
