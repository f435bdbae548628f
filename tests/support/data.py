"""Where test inputs are."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
CORPUS = ROOT.parent / "shared" / "data"

# The corpus is other people's real captures. It is read in place and is no part of the project.
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus of real captures is absent")
