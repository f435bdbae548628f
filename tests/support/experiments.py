"""Stored experiments with synthetic timings."""

import random
from datetime import UTC, datetime, timedelta

import polars as pl

from crossprof.config import Variant
from crossprof.manifest import BoardRecord, BuildRecord, Cell, Conditions, Manifest, Round, Run
from crossprof.table import FRAME_TIME, GPU_BUSY, GPU_KINDS, WALL_TIME, label_run, run_table

MS = 1e6


def row(name, ms, kind="kernel", count=10, **more):
    each = ms * MS / count
    times = {"median_ns": each, "p95_ns": each * 1.1, "min_ns": each * 0.9, "max_ns": each * 1.2}
    return {"kind": kind, "name": name, "count": count, "total_ns": ms * MS, **times, **more}


def run(rows, *, noise=0.0, rng=random, frames=None, host_ms=50.0):
    """One run of these rows, with the totals that a reader would add."""
    rows = [{**each, "total_ns": each["total_ns"] * rng.lognormvariate(0, noise)} for each in rows]
    busy = sum(each["total_ns"] for each in rows if each["kind"] in GPU_KINDS) / MS
    wall = busy + host_ms * rng.lognormvariate(0, noise)
    totals = [row(WALL_TIME, wall, "total", 1)]
    totals += [row(GPU_BUSY, busy, "total", 1)] if busy else []
    totals += [row(FRAME_TIME, wall, "total", frames)] if frames else []
    return run_table(totals + rows)


def manifest(store, builds=("base",), boards=("orin",), *, status=None, commits=None, **fields):
    def cell(board, build):
        built = BuildRecord(key=build, commit=(commits or {}).get(build), toolchain="portable")
        return Cell(board=board, build=build, status=(status or {}).get(build, "ok"), built=built)

    defaults = {
        "id": store.new_id(),
        "created": datetime.now(UTC),
        "version": "0.1.0",
        "command": "profile",
        "seed": 1,
        "planned_rounds": 10,
        "program": ("./app",),
        "boards": {board: BoardRecord(host=board, machine_id=board, profiler="nsys") for board in boards},
        "builds": {build: Variant() for build in builds},
        "cells": [cell(board, build) for board in boards for build in builds],
    }
    return Manifest(**{**defaults, **fields})


def measure(store, builds, *, rounds=10, noise=0.005, dropped=(), conditions=None, shape=None, **fields):
    """Store an experiment. `builds` maps names to rows, and `shape` maps them to arguments of `run`."""
    experiment = store.create(manifest(store, builds, planned_rounds=rounds, **fields))
    rng = random.Random(len(list(store.folder.iterdir())))
    clock = experiment.manifest.created
    for board in experiment.manifest.boards:
        for number in range(1, rounds + 1):
            runs, tables = [], []
            for build, rows in builds.items():
                state = (conditions or {}).get(build, Conditions())
                runs.append(
                    Run(build=build, started=clock, ended=clock + timedelta(seconds=1), conditions=state)
                )
                clock += timedelta(seconds=2)
                table = run(rows, noise=noise, rng=rng, **(shape or {}).get(build, {}))
                tables.append(label_run(table, board=board, build=build, round=number))
            why = "throttled" if number in dropped else None
            experiment.add_round(Round(board=board, number=number, runs=runs, dropped=why), pl.concat(tables))
    experiment.finish()
    return experiment
