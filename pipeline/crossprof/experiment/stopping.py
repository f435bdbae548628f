"""A stopping rule says whether a board may skip the rest of its planned rounds."""

from collections.abc import Callable, Sequence

from crossprof.store import Experiment

# A rule gets the experiment so far, a board's name, and the builds that still work there. It is asked before
# each round, in that board's thread, and returns True to stop. The planned rounds stay the upper limit.
StoppingRule = Callable[[Experiment, str, Sequence[str]], bool]


def never_stop_early(experiment: Experiment, board: str, builds: Sequence[str]) -> bool:
    """Run every planned round."""
    return False
