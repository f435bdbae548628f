"""What only a database can tell: frames, who launched what, and the oddities of real captures."""

import sqlite3
from contextlib import closing

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crossprof.findings import UsageError
from crossprof.profilers.aggregate.launches import Trace
from crossprof.profilers.aggregate.trace_rows import tabulate
from crossprof.profilers.nvprof import read_sqlite as nvprof_export
from crossprof.profilers.parsing import sqlite as database
from crossprof.profilers.read import read
from crossprof.profilers.reading import Request
from support.captures import (
    BLUR,
    HTOD,
    MANGLED_BLUR,
    MANGLED_SOBEL,
    PAGES,
    SOBEL,
    UNIFIED_HTOD,
    Capture,
    rows,
    three_frames,
)

MS = 1_000_000


def altered(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def test_a_range_marks_frames(reading):
    found = reading(three_frames(), frame="frame")
    assert rows(found, "total", "count", "total_ns", "max_ns")["frame time"] == (3, 24 * MS, 9 * MS)
    assert rows(found, "nvtx", "gpu_ns")["frame"] == 13_500_000


@pytest.mark.parametrize("name", ["blur", "image::blur", BLUR, "void image::blur<float>(float *, int)"])
def test_a_kernel_marks_frames_by_the_time_between_its_launches(reading, name):
    found = reading(three_frames(), frame=name)
    assert rows(found, "total", "count", "total_ns")["frame time"] == (3, 30 * MS)


@pytest.mark.parametrize("name", ["filter", "app:filter"])
def test_a_frame_may_be_named_without_its_domain(reading, name):
    assert rows(reading(three_frames(), frame=name), "total", "total_ns")["frame time"] == 11_250_000


def test_skip_sets_aside_all_that_came_before_the_frame(reading):
    found = reading(three_frames(), frame="frame", skip=1)
    assert rows(found, "kernel", "count", "total_ns") == {BLUR: (2, 5 * MS), SOBEL: (2, 2 * MS)}
    assert rows(found, "memset", "count") == {}
    totals = rows(found, "total", "count", "total_ns")
    assert (totals["frame time"], totals["GPU busy"]) == ((2, 15 * MS), (1, 6_500_000))


def test_work_that_runs_late_stays_with_the_frame_that_launched_it(reading):
    capture = Capture().range("frame", 0, 100).range("frame", 100, 200)
    capture.kernel(MANGLED_BLUR, 10, 150, 70).kernel(MANGLED_BLUR, 110, 220, 5)
    assert rows(reading(capture, frame="frame", skip=1), "kernel", "total_ns") == {BLUR: 5000}


def test_a_last_frame_that_was_cut_short_is_left_out(reading):
    capture = three_frames().range("frame", 32000, None).kernel(MANGLED_BLUR, 32300, 33000, 500)
    found = reading(capture, frame="frame")
    assert rows(found, "kernel", "count")[BLUR] == rows(found, "total", "count")["frame time"] == 3
    assert [finding.code for finding in found.findings] == ["unfinished-range"]


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"frame": "fram"}, "unknown-frame", "nearest here: frame"),
        ({"frame": "frame", "skip": 3}, "too-few-frames", "has 3 frames"),
        ({"frame": "blur"}, "ambiguous-frame", "blur<int>"),
    ],
)
def test_frames_that_cannot_be_found(reading, options, code, words):
    with pytest.raises(UsageError) as raised:
        reading(three_frames().kernel("_ZN5image4blurIiEEvPT_i", 1, 2, 3), **options)
    assert raised.value.finding.code == code
    assert words in raised.value.finding.message + raised.value.finding.fix


def test_a_summary_has_frames_but_cannot_skip_any():
    path = PAGES / "nsys-summaries.csv"
    assert rows(read(path, frame="frame"), "total", "count", "total_ns")["frame time"] == (3, 24 * MS)
    assert rows(read(path, frame="blur"), "total", "count", "total_ns")["frame time"] == (3, None)
    with pytest.raises(UsageError, match="is a summary"):
        read(path, frame="frame", skip=1)


def test_a_range_is_not_given_the_work_of_another_thread(reading):
    capture = Capture().range("mine", 0, 100).range("idle", 0, 100, thread=3)
    capture.kernel(MANGLED_BLUR, 10, 200, 7).kernel(MANGLED_SOBEL, 20, 300, 50, thread=2)
    assert rows(reading(capture), "nvtx", "gpu_ns") == {"mine": 7000, "idle": 0}


def test_processes_that_number_their_calls_alike_are_kept_apart(tmp_path):
    def run(capture, process):
        capture.range(f"worker {process}", 0, 100, process=process)
        return capture.kernel(MANGLED_BLUR, 10, 200, process, process=process)

    files = [run(Capture(), process).nvprof(tmp_path / f"{process}.nvvp") for process in (1, 2)]
    for found in nvprof_export.read(files, Request()), read(run(run(Capture(), 1), 2).nsys(tmp_path / "a")):
        assert rows(found, "nvtx", "gpu_ns") == {"worker 1": 1000, "worker 2": 2000}
        assert rows(found, "kernel", "count") == {BLUR: 2}


def test_migrations_are_apart_from_copies_and_faults_are_left_out(reading):
    found = reading(Capture().copy(HTOD, 0, 10, 5).copy(UNIFIED_HTOD, None, 20, 3))
    assert rows(found, "memcpy", "count", "total_ns") == {"HtoD": (1, 5000), "unified HtoD": (1, 3000)}
    assert found.gpu_work is False


def test_a_kernel_s_shape_is_that_of_most_launches(reading):
    capture = Capture()
    for time, blocks in enumerate([1, 40, 40, 2]):
        capture.kernel(MANGLED_BLUR, time, time, 1, blocks=blocks)
    assert rows(reading(capture), "kernel", "grid") == {BLUR: "40x1x1"}


def test_a_capture_of_nothing_has_no_rows(reading):
    found = reading(Capture())
    assert (found.table.height, found.gpu_work) == (0, False)


def test_a_table_read_in_pieces_loses_no_row(reading, monkeypatch):
    monkeypatch.setattr(database, "_ROWS_PER_PIECE", 2)
    assert rows(reading(three_frames()), "nvtx", "count", "gpu_ns")["frame"] == (3, 13_500_000)


def test_a_graph_that_was_timed_whole_is_gpu_work_and_says_what_it_hides(tmp_path):
    found = read(Capture().range("step", 0, 50).graph(4, 10, 100, 30).nsys(tmp_path / "run"))
    assert rows(found, "graph", "total_ns") == {"graph 4": 30_000}
    assert rows(found, "nvtx", "gpu_ns") == {"step": 30_000}
    assert found.gpu_work
    assert [finding.code for finding in found.findings] == ["graph-hides-kernels"]


def test_the_nodes_of_a_graph_all_belong_to_its_one_call(tmp_path):
    capture = Capture().range("step", 0, 50).kernel(MANGLED_BLUR, 10, 100, 30)
    path = capture.kernel(MANGLED_SOBEL, None, 130, 5).nsys(tmp_path / "run")
    found = read(altered(path, "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET correlationId = 1"))
    assert rows(found, "nvtx", "gpu_ns") == {"step": 35_000}


def test_both_sorts_of_range_and_registered_names_are_read_but_marks_are_not(tmp_path):
    capture = Capture().range("pushed", 0, 1).range("started", 0, 2, event_type=60)
    capture.range("registered", 0, 3, registered=True).range("mark", 0, None, event_type=34)
    found = read(capture.nsys(tmp_path / "run"))
    assert rows(found, "nvtx", "total_ns") == {"pushed": 1000, "started": 2000, "registered": 3000}
    assert not found.findings


def test_a_range_that_nsys_closed_with_the_capture_is_unfinished(tmp_path):
    found = read(Capture().range("done", 0, 5).range("open", 5, 90).nsys(tmp_path / "run", duration=90))
    assert rows(found, "nvtx", "count") == {"done": 1}
    assert rows(found, "total", "total_ns") == {"wall time": 90_000}


def test_an_old_export_without_mangled_names_keeps_its_own(tmp_path):
    script = """
        ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL DROP COLUMN mangledName;
        ALTER TABLE NVTX_EVENTS DROP COLUMN textId;
        ALTER TABLE TARGET_INFO_GPU RENAME TO TARGET_INFO_CUDA_GPU;
    """
    found = read(altered(three_frames().nsys(tmp_path / "run"), script))
    assert rows(found, "kernel", "total_ns")[f"as nsys spells {MANGLED_BLUR}"] == 9 * MS
    assert (rows(found, "nvtx", "count")["frame"], found.device) == (3, "Orin")


def test_nvprof_s_records_without_times_are_left_out(tmp_path):
    script = "UPDATE CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL SET start = 0, end = 0 WHERE rowid = 1"
    found = read(altered(three_frames().nvprof(tmp_path / "run"), script))
    assert rows(found, "kernel", "count", "total_ns")[BLUR] == (2, 5 * MS)
    assert rows(found, "total", "total_ns")["wall time"] == 25 * MS
    assert [finding.code for finding in found.findings] == ["incomplete-record"]


@pytest.mark.parametrize("end", ["0", "NULL", "start - 1"])
@pytest.mark.parametrize("kinds", [None, ["kernel"]])
def test_a_record_that_nsys_never_completed_is_left_out_with_a_note(tmp_path, end, kinds):
    script = f"UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = {end} WHERE rowid = 1"
    found = read(altered(three_frames().nsys(tmp_path / "run"), script), kinds=kinds)
    assert rows(found, "kernel", "count", "total_ns", "min_ns")[BLUR] == (2, 5 * MS, 2 * MS)
    assert [(finding.code, BLUR in finding.message) for finding in found.findings] == [
        ("incomplete-record", True)
    ]


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 20)), min_size=1, max_size=12))
def test_gpu_busy_time_is_the_length_of_the_union(spans):
    work = pl.DataFrame([{"name": "k", "start": start, "duration": length} for start, length in spans])
    table, _ = tabulate(Trace({"kernel": work}, None), Request(frozenset(["total"])))
    assert table["total_ns"].item() == len({at for start, n in spans for at in range(start, start + n)})
