"""Runs crossprof as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

CROSSPROF = [sys.executable, "-m", "crossprof"]


@dataclass(frozen=True)
class Ran:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def codes(self):
        return {finding["code"] for finding in self.json["findings"]}

    def finding(self, code):
        (found, *_) = (finding for finding in self.json["findings"] if finding["code"] == code)
        return found


def crossprof(*arguments, cwd=None, env=None, stdin="", timeout=1800):
    done = subprocess.run(
        [*CROSSPROF, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "COLUMNS": "80", **(env or {})},
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    return Ran(done.returncode, done.stdout, done.stderr)
