"""Small inputs that once gave wrong results. They are read in place, with the commands in EXPECTED.tsv."""

import json
import shlex

import pytest

from crossprof import cli
from support.data import CORPUS

CASES = CORPUS.parent / "field" / "cases"
pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="the cases from the field are absent")
MS = 1e6


class Ran:
    def __init__(self, case, capsys, format="json"):
        commands = (line.partition("\t")[0] for line in (CASES / "EXPECTED.tsv").read_text().splitlines()[1:])
        (command,) = (each for each in commands if each.partition(" ")[2].startswith(case))
        words = [*shlex.split(command.partition(" | ")[0]), "--format", format]
        self.status = cli.application(words[:1])(words, standalone_mode=False)
        self.text = capsys.readouterr().out
        document = json.loads(self.text) if format == "json" else {}
        self.rows = {row["name"]: row for row in document.get("rows", ())}
        self.findings = {finding["code"]: finding for finding in document.get("findings", ())}


@pytest.fixture
def ran(monkeypatch, capsys):
    monkeypatch.chdir(CASES)
    return lambda case, format="json": Ran(case, capsys, format)


@pytest.mark.parametrize("format", ["table", "json", "csv", "markdown", "html", "junit"])
def test_a_regression_exits_3(ran, format):
    assert ran("slow/a slow/b", format).status == 3


def test_frames_that_carry_a_counter(ran):
    result = ran("counter")
    assert (result.status, result.rows["frame time"]["verdict"]) == (3, "slower")


def test_an_untested_candidate(ran):
    result = ran("slow/a slow/a")
    assert (result.status, result.findings["nothing-tested"]["build"]) == (7, "run1.csv")


def test_one_run_saved_twice(ran):
    result = ran("twice")
    assert result.status == 7 and "single-run" in result.findings
    assert {row["verdict"] for row in result.rows.values()} == {"inconclusive"}


def test_two_forms_of_the_same_runs(ran):
    result = ran("forms")
    assert result.status == 0 and result.findings["forms-differ"]["severity"] == "note"
    assert [row["ratio"] for row in result.rows.values()] == pytest.approx([1, 1])


def test_a_row_that_became_rare(ran):
    result = ran("rare")
    retry = result.rows["retry"]
    assert (result.status, retry["verdict"]) == (0, "faster")
    assert (retry["baseline_ns"], retry["candidate_ns"]) == pytest.approx((20 * MS, 4.8 * MS), rel=0.01)


def test_a_row_that_became_common(ran):
    retry = ran("some").rows["retry"]
    assert retry["verdict"] == "slower"
    assert (retry["baseline_ns"], retry["candidate_ns"]) == pytest.approx((0.4 * MS, 2 * MS), rel=0.01)


def test_a_row_that_rose_from_zero(ran):
    assert "\nnop " in ran("zero", "table").text


def test_frames_marked_by_their_last_kernel(ran):
    result = ran("last")
    (blur,) = (row for name, row in result.rows.items() if "blur" in name)
    assert result.status == 0
    assert (blur["baseline_ns"], blur["candidate_ns"]) == pytest.approx((MS, MS), rel=0.01)


def test_nested_frames(ran):
    result = ran("nested")
    frames = result.rows["frame time"]
    assert (result.status, frames["baseline_count"], frames["candidate_count"]) == (3, 10, 10)


def test_tiny_rows_do_not_blind_the_gate(ran):
    assert ran("dil500").status == 3


def test_a_record_that_was_never_completed(ran):
    result = ran("endzero")
    assert result.findings["incomplete-record"]["severity"] == "note"
    assert result.rows["GPU busy"]["candidate_ns"] == result.rows["blur()"]["candidate_ns"]


def test_utf16(ran):
    result = ran("nvprof-utf16")
    if result.status:
        assert result.status == 2 and "UTF-16" in result.text
    else:
        assert result.rows["GPU busy"]["total_ns"] == pytest.approx(10 * MS)


def test_appended_runs(ran):
    result = ran("nsys-appended")
    assert result.status == 2 and "line" in result.findings["several-runs"]["message"]


def test_a_spike_hides_no_regression(ran):
    result = ran("spike")
    assert result.status == 3 and result.rows["blur"]["ratio"] == pytest.approx(1.5, rel=0.01)
    assert "Spikes, left out of the test: run 4 (" in result.findings["outlying-runs"]["message"]
