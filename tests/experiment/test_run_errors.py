"""Who is blamed for a run that fails."""

from dataclasses import replace

import pytest

from crossprof.experiment import build_stage
from crossprof.model.findings import Finding
from crossprof.verify import verify
from crossprof.verify.verifier import VerifiedFile

COMPLAINT = "CUDA driver version is insufficient for CUDA runtime version"


@pytest.fixture
def driverless(local, monkeypatch):
    """The verifier warns of the script as it would of a CUDA program on a board with no driver."""

    def warning_of_driver(*arguments, **options):
        warning = Finding("no-cuda-driver", "warning", "The board has no CUDA driver.", "Install it.")
        return replace(verify(*arguments, **options), files=(VerifiedFile("app"),), findings=(warning,))

    monkeypatch.setattr(build_stage, "verify", warning_of_driver)
    return local.configure(profile={"rounds": 1})


def test_a_missing_driver_is_the_one_error_of_a_program_that_fails(driverless):
    ran = driverless.program(f"echo {COMPLAINT}; exit 1").profile()
    assert ran.status == 7, ran
    assert not {"program-failed", "cuda-runtime-mismatch"} & set(ran.codes)
    (finding,) = (each for each in ran.json["findings"] if each["code"] == "no-cuda-driver")
    assert finding["severity"] == "error"
    assert COMPLAINT in finding["message"] and "at fault" not in finding["message"]


def test_a_missing_driver_stays_a_warning_if_the_program_runs(driverless):
    ran = driverless.profile()
    assert (ran.status, ran.finding("no-cuda-driver")["severity"]) == (0, "warning"), ran
