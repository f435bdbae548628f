import io
import re
import tomllib
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crossprof import catalogue
from support.cli import crossprof
from support.data import CORPUS, needs_corpus

MESSAGES = tomllib.loads(Path(__file__).with_name("messages.toml").read_text())
NEEDS_ROOT = "==WARNING== Insufficient privileges to launch app for profiling."
HEALTHY = """\
==4242== NVPROF is profiling process 4242, command: ./app
==4242== Warning: Unified Memory Profiling is not supported on the underlying platform.
NVPM WARN: fan mode is not set!
WARNING: CPU sampling requires root privileges, disabling.
Collecting data...
-- Looking for cuptiSubscribe - not found
    0.30%  4.6216ms     28003     165ns     127ns  587.73us  cudaGetLastError
SKIPPED: run.sqlite does not contain NV Tools Extension (NVTX) data.
Processing [run.sqlite] with [nvtx_sum.py]... PROCESSED (EMPTY RESULTS)
	libc.so.6 (GLIBC_2.34) => /lib/aarch64-linux-gnu/libc.so.6
==PROF== Profiling "blur" - 0: 0%....50%....100% - 8 passes
Max error: 0
"""


def codes(text):
    return [finding.code for finding in catalogue.explain(text)]


@pytest.mark.parametrize(("code", "line"), [(code, line) for code in MESSAGES for line in MESSAGES[code]])
def test_a_known_message_gets_its_code_and_no_other(code, line):
    (finding,) = catalogue.explain(f"{HEALTHY}{line}\n{HEALTHY}")
    assert finding.code == code
    assert line in finding.message
    assert finding.fix


def test_every_code_in_the_catalogue_has_a_message_above():
    assert {failure.code for failure in catalogue.known_failures()} == set(MESSAGES)


def test_a_healthy_log_has_no_findings():
    assert codes(HEALTHY) == codes("") == []


@pytest.mark.parametrize(
    "line",
    [
        './run.sh: 1: Syntax error: "(" unexpected',
        "bash: -c: line 1: syntax error near unexpected token `('",
        "SyntaxError: invalid syntax",
        "kernel.cu(12): error: syntax error",
        "ERROR: line 1: syntax error in config.yaml",
    ],
)
def test_a_real_syntax_error_is_not_blamed_on_the_machine(line):
    assert codes(line) == []


@needs_corpus
def test_real_logs_show_only_the_failures_that_they_hold():
    logs = [path for path in CORPUS.rglob("*") if path.suffix in {".txt", ".csv", ".log", ".conf"}]
    found = {path.name: shown for path in logs if (shown := codes(path.read_text(errors="replace")))}
    assert found == {
        "bfs_summary_no-kernels.txt": ["dropped-records", "no-gpu-work"],
        "2022_reductions_app-failed.txt": ["program-failed"],
    }


def test_an_effect_is_only_a_note_beside_its_cause():
    findings = catalogue.explain(f"==WARNING== No kernels were profiled.\n{NEEDS_ROOT}\n{NEEDS_ROOT}")
    assert [(it.code, it.severity) for it in findings] == [("needs-root", "error"), ("no-gpu-work", "note")]


def test_root_login_is_never_advised():
    advice = " ".join(failure.cause + failure.fix for failure in catalogue.known_failures())
    assert not re.search(r"PermitRootLogin|root@|root login|log ?in as root|NVreg", advice, re.IGNORECASE)


def test_a_finding_can_be_made_without_a_log():
    finding = catalogue.finding("no-gpu-work", board="nano")
    assert (finding.board, finding.severity) == ("nano", "error")
    assert "CPU" in finding.fix


@pytest.mark.parametrize(
    "log",
    [
        f"\x1b[1;33m{NEEDS_ROOT}\x1b[0m\r\n".replace("privileges", "\x1b[4mprivileges\x1b[24m").encode(),
        b"\xff\xfe caf\xe9\n" + NEEDS_ROOT.encode() + b" \x80",
        f"10%\r50%\r{NEEDS_ROOT.upper()}\r".encode(),
        NEEDS_ROOT.encode("utf-16"),
        NEEDS_ROOT.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    ],
)
def test_colours_line_ends_and_stray_bytes_change_nothing(log):
    assert [finding.code for finding in catalogue.explain_stream(io.BytesIO(log))] == ["needs-root"]


@pytest.mark.parametrize("filler", [b"frame\n", b"x"], ids=["short lines", "one endless line"])
def test_a_huge_log_is_read_in_little_memory_even_where_a_sign_spans_two_blocks(filler):
    log = io.BytesIO((filler * (16 << 20))[: (16 << 20) - 20] + NEEDS_ROOT.encode())
    tracemalloc.start()
    (finding,) = catalogue.explain_stream(log)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert finding.code == "needs-root"
    assert len(finding.message) < 1000
    assert peak < 14 << 20


@given(st.binary(), st.binary())
def test_a_message_is_found_among_any_bytes(before, after):
    log = io.BytesIO(b"\n".join([before, NEEDS_ROOT.encode(), after]))
    assert [finding.code for finding in catalogue.explain_stream(log)] == ["needs-root"]


def test_the_command_reads_standard_input_and_exits_0_whatever_it_finds():
    ran = crossprof("explain", "-", "--format", "json", stdin="QMDaemonTooOld\nOS image is not compatible\n")
    assert (ran.status, ran.codes) == (0, {"profiler-mismatch"})
    assert "JetPack" in ran.finding("profiler-mismatch")["fix"]


def test_the_command_says_when_it_finds_nothing_and_when_it_cannot_read(tmp_path):
    (tmp_path / "good.log").write_text(HEALTHY)
    assert "no failure" in crossprof("explain", tmp_path / "good.log").stdout
    ran = crossprof("explain", tmp_path / "absent.log", "--format", "json")
    assert (ran.status, ran.codes) == (2, {"unreadable-file"})
