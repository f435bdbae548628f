"""Sums up a batch of builds, with a ranking and with its boards side by side."""

from collections.abc import Sequence

from crossprof.analysis.comparison import Comparison
from crossprof.analysis.ranking import Ranking
from crossprof.analysis.samples import Sample
from crossprof.report.content import figures
from crossprof.report.content.sections import Line, Section, Table


def ranking(ranked: Ranking) -> Section:
    lines = [
        Line(
            f"{rank}. {place.sample.label}",
            [
                figures.amount(place.value, ranked.unit),
                figures.ratio(place.ratio),
                place.verdict or "baseline",
            ],
            tone=place.verdict,
        )
        for rank, place in sorted(zip(ranked.ranks, ranked.places, strict=True), key=lambda each: each[0])
    ]
    first, leader = ranked.places[0], ranked.leader
    where = f" on {first.sample.board}" if first.sample.board else ""
    if ranked.own_baselines:
        by, against = f"change in {ranked.name}", "the build's own baseline"
        lead = f"{leader.label} gains most" if leader else "no build clearly gains most"
    else:
        by, against = ranked.name, first.baseline.label
        lead = f"{leader.label} leads" if leader else "no build is clearly ahead"
    remarks = [f"Each ratio and verdict is against {against}. Close neighbours may be in either order."]
    if len(set(ranked.ranks)) == 1:
        lead = "the builds are identical" + (" to their baselines" if ranked.own_baselines else "")
    elif len(set(ranked.ranks)) < len(lines):
        remarks.append("Identical builds share a rank.")
    table = Table("Build", (ranked.name, "ratio", "verdict"), lines)
    return Section(f"Ranking by {by}{where}: {lead}", remarks, [table])


def across_boards(samples: Sequence[Sample], comparisons: Sequence[Comparison]) -> Section | None:
    """Show every build's headline on every board."""
    lead = next((comparison.headline for comparison in comparisons if comparison.headline), None)
    boards = list(dict.fromkeys(sample.board for sample in samples))
    if lead is None or len(boards) < 2 or not all(comparison.interleaved for comparison in comparisons):
        return None
    cells = {(each.label, each.board): figures.UNKNOWN if each.usable else each.status for each in samples}
    for comparison in comparisons:
        if change := comparison.change(lead.key):
            a, b = comparison.baseline, comparison.candidate
            cells[a.label, a.board] = figures.amount(change.baseline_value, change.unit)
            cells[b.label, b.board] = figures.amount(change.candidate_value, change.unit)
    builds = dict.fromkeys(sample.label for sample in samples)
    lines = [
        Line(build, [cells.get((build, board), figures.UNKNOWN) for board in boards]) for build in builds
    ]
    table = Table("Build", [str(board) for board in boards], lines)
    return Section(f"Boards side by side: {lead.key[1]}", ["Verdicts hold only within one board."], [table])
