"""How often does `bisect` name the right commit? This is a seeded simulation.

In a line of 64 commits, one at a random place slows one of 50 kernels by 10%, and the search follows that
row. Each step's runs are those of bench_verdicts.py, and go through the array functions behind `compare` and
`--rounds auto`. At 1% noise, the aim is the right commit in at least 95%, and a wrong one in at most 2%.
"""

import random
import sys
from dataclasses import replace
from itertools import count, pairwise
from statistics import median

import numpy as np
from bench_verdicts import LIMIT, Case, simulate

from crossprof.analysis import sequential
from crossprof.analysis.bisection.graph import CommitGraph
from crossprof.analysis.bisection.search import Shift, search
from crossprof.analysis.estimate import ALPHA
from crossprof.analysis.statistical_test import holm, paired_without_spikes
from crossprof.analysis.verdicts import FINEST_SPREAD

COMMITS, STEP, TRIALS, SEED, BATCH = 64, 0.10, 2000, 1, 500
LINE = [str(place) for place in range(COMMITS + 1)]
GRAPH = CommitGraph({**{child: [parent] for child, parent in pairwise(LINE[::-1])}, LINE[0]: []})
CASES = (Case(0.01, auto=True), Case(0.01), Case(0.01, spikes=True, auto=True), Case(0.03, auto=True))


def steps(case):
    """Yield fresh measurements of the first kernel without end, each with its number of rounds."""
    for batch in count():
        logs = np.log(simulate(case, BATCH, seed=(SEED, batch, case.slowdown > 0)))
        (rows, last), running, results = logs.shape[2:], np.arange(BATCH), {}
        for done in range(sequential.FIRST_LOOK if case.auto else last, last + 1):
            estimates = paired_without_spikes(*logs[:, running, :, :done], FINEST_SPREAD)
            p = holm(estimates.p / (sequential.share(done, last) if case.auto else 1))
            look = sequential.look(estimates, p, limit=LIMIT, tests=rows, rounds=done, max_rounds=last)
            sizes, margins = estimates.mean, estimates.margin(ALPHA)
            worse, unclear = look.changed & (sizes > 0), ~look.changed & (abs(sizes) + margins > LIMIT)
            columns = (each[:, 0].tolist() for each in (sizes, margins, worse, unclear))
            for trial, *fields in zip(running, *columns, strict=True):
                results[trial] = Shift(*fields), done
            if not (running := running[look.open[:, 0]]).size:
                break
        yield from results.values()


def rates(case, trials=TRIALS):
    """Return how often the culprit is right and how often wrong, and the median of a search's rounds."""
    places, streams = random.Random(SEED), {False: steps(case), True: steps(replace(case, slowdown=STEP))}
    right, wrong, rounds = 0, 0, []
    for _ in range(trials):
        planted = places.randint(1, COMMITS)
        rounds.append(0)

        def measure(baseline, candidate, planted=planted):
            shift, done = next(streams[int(baseline) < planted <= int(candidate)])
            rounds[-1] += done
            return shift

        culprit = search(GRAPH, LINE[0], LINE[-1], measure).culprit
        right += culprit == LINE[planted]
        wrong += culprit not in (None, LINE[planted])
    return right / trials, wrong / trials, median(rounds)


def main():
    print(f"{f'{TRIALS} trials each':30}   right   wrong  median rounds in all")
    results = []
    for case in CASES:
        results.append(rates(case))
        what = f"{'auto' if case.auto else 10}, {case.noise:.0%} noise{', spikes' if case.spikes else ''}"
        print("{:30}{:8.2%}{:8.2%}{:22g}".format(what, *results[-1]), flush=True)
    return 0 if all(right >= 0.95 and wrong <= 0.02 for right, wrong, _ in results[:2]) else 1


if __name__ == "__main__":
    sys.exit(main())
