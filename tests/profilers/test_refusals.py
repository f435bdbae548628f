"""A file that would give a wrong number is refused, with its true fault and the line."""

import csv
import io
import re
import sqlite3
from contextlib import closing

import pytest

from crossprof.profilers.read import read
from support.captures import BLUR, FIELD, PAGES, metrics, needs_field, refusal, rows, three_frames

TEXTS = sorted(path.name for path in PAGES.glob("n*"))


def without_column(text, column):
    table = list(csv.reader(io.StringIO(text)))
    at = next(row.index(column) for row in table if column in row)
    output = io.StringIO()
    csv.writer(output).writerows(row if len(row) < 2 else row[:at] + row[at + 1 :] for row in table)
    return output.getvalue()


@pytest.mark.parametrize("name", TEXTS)
def test_a_run_appended_to_another_is_refused_by_line(saved, name):
    text = (PAGES / name).read_text()
    line = int(re.match(r"several-runs: .* starts on line (\d+)", refusal(saved(text * 2)))[1])
    assert line > text.count("\n")
    assert re.search("Name", (text * 2).split("\n")[line - 1])


@pytest.mark.parametrize("name", ["nsys-kernels.csv", "nvprof-summary.csv", "ncu-raw.csv"])
def test_a_run_appended_without_its_header_is_refused(saved, name):
    text = (PAGES / name).read_text()
    again = "".join(line for line in text.splitlines(keepends=True) if re.search("blur|sobel", line))
    assert f"starts on line {len(text.splitlines()) + 1}." in refusal(saved(text + again))


def test_two_reports_of_nsys_count_once_if_they_agree_and_are_two_runs_if_not(saved):
    text = "Total Time (ns),Instances,Name\n50,2,blur\nTotal Time (ns),Instances,Category,Operation\n"
    assert rows(read(saved(f"{text}50,2,CUDA_KERNEL,blur\n")), "kernel", "total_ns") == {"blur": 50}
    assert "starts on line 3" in refusal(saved(f"{text}70,2,CUDA_KERNEL,blur\n"))


@pytest.mark.parametrize("name", ["nvprof-summary.txt", "nvprof-summary.csv", "nvprof-trace.csv"])
def test_processes_that_nvprof_followed_together_are_one_run(saved, name):
    announcement, result = (PAGES / name).read_text().split("\n", 1)
    text = f"{announcement}\n{announcement.replace('7', '8')}\n{result}{result.replace('==7==', '==8==')}"
    assert rows(read(saved(text)), "kernel", "count", "total_ns")[BLUR] == (6, 18e6)


def test_an_old_nvprof_s_table_of_calls_is_no_second_run(saved):
    header = '"Time(%)","Time","Calls","Name"\n%,ms,,\n'
    found = read(saved(f"{header}100,1,1,blur\n==7== API calls:\n{header}100,9,1,cudaMalloc\n"))
    assert rows(found, "total", "total_ns") == {"GPU busy": 1e6}
    assert rows(found, "api", "total_ns") == {"cudaMalloc": 9e6}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_wide_encoding_is_named(saved, encoding):
    content = (PAGES / "nvprof-summary.csv").read_text().encode(encoding)
    assert re.match(f"wrong-encoding: .* is text in {encoding[:6].upper()}", refusal(saved(content)))


def test_a_git_lfs_pointer_is_named(saved):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 745472\n"
    assert re.match("lfs-pointer: .* `git lfs pull`", refusal(saved(pointer)))


@pytest.mark.parametrize(
    ("name", "column", "words"),
    [
        ("nsys-kernels.csv", "Total Time (ms)", "a summary of `nsys stats`.* line 1 .* 'Total Time'"),
        ("nsys-kernels.csv", "Instances", "a summary of `nsys stats`.* 'Instances'"),
        ("nsys-kernels.csv", "Name", "a summary of `nsys stats`.* 'Name'"),
        ("nsys-trace.csv", "Duration (ns)", "a GPU trace of `nsys stats`.* 'Duration'"),
        ("nsys-trace.csv", "GrdY", "'grdy'"),
        ("nvprof-summary.csv", "Calls", "nvprof's summary.* line 4 .* 'Calls'"),
        ("nvprof-summary.csv", "Type", "nvprof's summary.* 'Type'"),
        ("nvprof-trace.csv", "Start", "nvprof's GPU trace.* 'Start'"),
        ("nvprof-metrics.csv", "Avg", "nvprof's metrics.* 'Avg'"),
        ("ncu-raw.csv", "Kernel Name", "ncu's raw page.* 'Kernel Name'"),
        ("ncu-details.csv", "Metric Value", "ncu's details page.* 'Metric Value'"),
        ("ncu-per-kernel.csv", "Average", "ncu's per-kernel summary.* 'Average'"),
    ],
)
def test_the_column_that_a_csv_lacks_is_named(saved, name, column, words):
    path = saved(without_column((PAGES / name).read_text(), column))
    assert re.match(f"missing-column: .*{words}", refusal(path))


@pytest.mark.parametrize(
    ("tool", "table", "column"),
    [
        ("nsys", "CUPTI_ACTIVITY_KIND_KERNEL", "end"),
        ("nsys", "CUPTI_ACTIVITY_KIND_KERNEL", "gridY"),
        ("nsys", "NVTX_EVENTS", "eventType"),
        ("nvprof", "CUPTI_ACTIVITY_KIND_MEMCPY", "copyKind"),
    ],
)
def test_the_column_that_a_database_lacks_is_named(tmp_path, tool, table, column):
    path = getattr(three_frames(), tool)(tmp_path / "run")
    with closing(sqlite3.connect(path)) as database:
        database.execute(f'ALTER TABLE {table} DROP COLUMN "{column}"')
    assert re.match(f"missing-column: .* its table {table} has no column '{column}'", refusal(path))


def test_ncu_s_units_are_in_the_row_with_no_id(saved):
    header = '"ID","Kernel Name","gpu__time_duration.sum","l1tex__rate.avg"\n"","","us","1/cycle"\n'
    found = read(saved(f'{header}"0","blur","2.5","0.75"\n'))
    assert rows(found, "kernel", "count", "total_ns") == {"blur": (1, 2500)}
    assert metrics(found, "blur")["l1tex__rate.avg"] == 0.75


@needs_field
def test_a_thor_s_page_with_a_unit_of_1_per_cycle():
    found = read(FIELD / "ncu/jetson-thor_smem_stride32_unit-1-per-cycle_raw.csv")
    assert list(rows(found, "kernel", "count", "total_ns").values()) == [(1, 21_645_280)]


@needs_field
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("nvprof/seven-runs-in-one-log.txt", "several-runs: .* line 45"),
        ("cases/nsys-appended.csv", "several-runs: .* line 3"),
        ("cases/nvprof-utf16.csv", "wrong-encoding: .* UTF-16"),
    ],
)
def test_files_from_the_field(name, words):
    assert re.match(words, refusal(FIELD / name))
