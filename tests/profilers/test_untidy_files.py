"""Files as terminals and spreadsheets leave them give the same rows, and bad ones a clear refusal."""

import csv
import io
import os
import re
import sqlite3
import sys
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crossprof.findings import UsageError
from crossprof.profilers import text as text_files
from crossprof.profilers.nsys import read_report as report
from crossprof.profilers.read import read
from support.captures import BLUR, PAGES, refusal, rows, three_frames
from support.cli import crossprof

TEXTS = sorted(path.name for path in PAGES.glob("n*"))
CSVS = [name for name in TEXTS if name.endswith(".csv")]
PROGRAM_OUTPUT = 'name,count,fps\nfirst,3,"29.9\nloading 10%\rloading 100%\n\x1b[32mok\x1b[0m; caf\udce9\n'


def resaved(text, separator, decimal_comma=False):
    """As a spreadsheet saves it: other quotes, and every row as wide as the widest."""
    table = list(csv.reader(io.StringIO(text)))
    width, output = max(map(len, table)), io.StringIO()
    for row in table:
        if decimal_comma:
            swapped = str.maketrans(".,", ",.")
            row[:] = [it.translate(swapped) if re.fullmatch(r"[\d.,]+%?", it) else it for it in row]
        csv.writer(output, delimiter=separator).writerow(row + [""] * (width - len(row)))
    return output.getvalue()


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda text: "\ufeff" + text.replace("\n", "\r\n"), id="Windows"),
        pytest.param(lambda text: PROGRAM_OUTPUT + text.rstrip(), id="program output"),
        pytest.param(lambda text: re.sub("(?m)^(.+)$", "\x1b[0m\\1\x1b[K", text), id="terminal"),
        pytest.param(lambda text: f"```\n{text}```\n".replace(" ", "\xa0"), id="web page"),
    ],
)
def test_the_way_a_file_was_saved_changes_nothing(saved, name, change):
    found = read(saved(change((PAGES / name).read_text())))
    assert found.table.equals(read(PAGES / name).table)
    assert not found.findings


@pytest.mark.parametrize("name", CSVS)
@pytest.mark.parametrize(("separator", "decimal_comma"), [(",", False), ("\t", False), (";", True)])
def test_a_spreadsheet_changes_nothing(saved, name, separator, decimal_comma):
    found = read(saved(resaved((PAGES / name).read_text(), separator, decimal_comma)))
    assert found.table.equals(read(PAGES / name).table)


def test_the_case_of_a_header_changes_nothing(saved):
    page = PAGES / "ncu-raw.csv"
    shouted = re.sub('(?m)^"ID".*', lambda header: header[0].upper(), page.read_text())
    assert "GPU__TIME" in shouted and read(saved(shouted)).table.equals(read(page).table)


@pytest.mark.parametrize(("format", "shown"), [("table", "bl?r"), ("csv", "blür"), ("html", "blür")])
def test_a_name_that_the_locale_lacks_is_still_written(saved, format, shown):
    path = saved("Total Time (ns),Instances,Name\n5,2,blür\n")
    ran = crossprof("summarize", path, "--format", format, env={"PYTHONIOENCODING": "ascii"})
    assert ran.status == 0 and shown in ran.stdout


@pytest.mark.parametrize(
    "total",
    ["4400878248", "4,400,878,248", "44,0087,8248", "4.400.878.248", "4\u202f400\u202f878\u202f248,0"],
)
def test_digits_may_be_grouped_in_any_locale(saved, total):
    found = read(saved(f"Total Time (ns);Instances;Name\n{total};2;blur\n"))
    assert rows(found, "kernel", "total_ns") == {"blur": 4_400_878_248}


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("1,234;2;blur", "ambiguous-number: .* '1,234' on line 2, which could be 1234 or 1.234"),
        ("#VALUE!;2;blur", "'#VALUE!' under 'total time', where a number belongs on line 2"),
        ("-5;2;blur", "where a number belongs"),
        ("5 parsecs;2;blur", "in parsecs"),
        ("5;2,5;blur", "not a whole number"),
        ("5;2", "nothing under 'name'"),
        ('5;2;"blur(int, fl', "not valid CSV on line 2"),
    ],
)
def test_a_cell_that_cannot_be_trusted_is_refused_by_line(saved, row, words):
    assert re.search(words, refusal(saved(f"Total Time (us);Instances;Name\n{row}")))


@pytest.mark.parametrize("name", ["nsys-kernels.csv", "nvprof-summary.csv", "nvprof-summary.txt"])
def test_a_summary_that_lost_rows_says_so(saved, name):
    kept, _, _ = (PAGES / name).read_text().partition("sobel")
    found = read(saved(kept.rpartition("\n")[0]))
    assert list(rows(found, "kernel", "count")) == [BLUR]
    assert [finding.code for finding in found.findings] == ["rows-missing"]


@pytest.mark.parametrize("name", ["ncu-raw.csv", "ncu-details.csv", "ncu-per-kernel.csv"])
def test_a_page_of_ncu_that_ends_within_a_row_is_refused(saved, name):
    assert "cut short" in refusal(saved((PAGES / name).read_text().rsplit(',"', 3)[0]))


@pytest.mark.parametrize("tool", ["nsys", "nvprof"])
@pytest.mark.parametrize("missing", [0.01, 0.5, 0.999])
def test_a_database_that_was_cut_short_is_refused(saved, tmp_path, tool, missing):
    whole = getattr(three_frames(), tool)(tmp_path / "whole").read_bytes()
    assert "damaged or incomplete" in refusal(saved(whole[: int(len(whole) * (1 - missing))]))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "unknown-format: .* is empty"),
        (b"\x7fELF" + bytes(range(256)), "unknown-format: .* not the output of nsys"),
        (b"name,age,town\nAda,36,London\n", "unknown-format"),
        (b" Time (%)  Total Time (ns)  Instances  Name\n", "needs-export: (?s:.*)nsys export --type sqlite"),
        (b"    Section: Occupancy\n", "needs-export: (?s:.*)ncu --import REPORT --csv"),
        (b"   Start  Duration   Grid Size\n", "needs-export: (?s:.*)nvprof --csv --print-gpu-trace"),
        (b"Invocations    Metric Name\n", "needs-export: (?s:.*)nvprof --csv --metrics"),
        (b"NVR\0" + bytes(range(99)), "Nsight Compute(?s:.*)ncu --import"),
        (b"NVIDIA Tegra Profiler Report 1@", "needs-export: .* no nsys on this machine"),
        (b"\1NVIDIA Nsight Systems Stream 2022.5.2", "no-importer: .* nsys 2022.5.2"),
    ],
)
def test_other_files_are_refused_with_the_way_to_a_readable_one(saved, monkeypatch, content, words):
    monkeypatch.setattr(report, "_local_copies", list)
    assert re.search(words, refusal(saved(content)))


def test_ncu_s_report_without_the_extra_names_the_extra(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "ncu_report", None)
    assert "crossprof[ncu]" in refusal(saved(b"NVR\0"))


def test_another_database_and_what_is_no_file_are_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other")) as database:
        database.execute("CREATE TABLE people (name)")
    os.mkfifo(tmp_path / "pipe")
    assert "not one of nsys or nvprof" in refusal(tmp_path / "other")
    assert "not a regular file" in refusal(tmp_path / "pipe")
    assert "No such file" in refusal(tmp_path / "absent")


def test_text_over_the_limit_is_refused_unread(saved):
    os.truncate(path := saved(""), text_files.MAX_BYTES + 1)
    assert re.match("file-too-large: .* 64 MiB", refusal(path))


@settings(max_examples=150)
@given(st.sampled_from([*TEXTS, "nsys", "nvprof"]), st.randoms(use_true_random=True))
def test_damage_anywhere_gives_rows_or_a_refusal_and_never_a_crash(tmp_path_factory, name, random):
    path = tmp_path_factory.mktemp("damaged") / "file"
    data = bytearray((PAGES / name if name in TEXTS else getattr(three_frames(), name)(path)).read_bytes())
    for at in random.sample([at for at, byte in enumerate(data) if byte], 4):
        data[at] = random.choice(b'\0\xff\n ,;".-e9(%')
    path.write_bytes(data)
    with suppress(UsageError):
        assert read(path, frame=random.choice([None, "sobel"])).table["name"].null_count() == 0


def test_the_command_exits_2_for_a_bad_file_and_7_for_a_run_without_kernels(saved):
    bad = crossprof("summarize", saved(""), "--format", "json")
    assert (bad.status, bad.codes) == (2, {"unknown-format"})
    idle = crossprof("summarize", saved("==WARNING== No kernels were profiled.\n"), "--format", "json")
    assert (idle.status, idle.codes) == (7, {"no-gpu-work"})
