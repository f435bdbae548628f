"""A launch's shape is its grid, block, registers and shared memory."""

import polars as pl

SHAPE = ("grid", "block", "registers", "shared_bytes")
# nsys's and nvprof's databases both keep a shape in these columns.
CUPTI_SHAPE = {
    **{f"{part}{axis}": f"{part}{axis}" for part in ("grid", "block") for axis in "XYZ"},
    "registers": "registersPerThread",
    "shared_bytes": "staticSharedMemory + dynamicSharedMemory",
}


def commonest_shapes(launches: pl.DataFrame) -> pl.DataFrame:
    """Return for each name the SHAPE that most launches have. A row stands for `count` of them."""
    counted = launches.group_by("name", *SHAPE, maintain_order=True).agg(pl.col("count").sum())
    ranked = counted.sort("count", descending=True, maintain_order=True)
    return ranked.unique("name", keep="first").drop("count").cast({"name": pl.String})


def with_shape_time(rows: pl.DataFrame, launches: pl.DataFrame) -> pl.DataFrame:
    """Give kernels' rows their `shape_ns`, from the SHAPE and `duration` of all launches or of a sample."""
    duration = pl.col("duration")
    in_shape = pl.all_horizontal(pl.col(part).eq_missing(pl.col(f"{part}_right")) for part in SHAPE)
    shares = (
        launches.join(rows.select("name", *SHAPE), on="name")
        .group_by("name")
        .agg(share=(duration.filter(in_shape).sum() / duration.sum()).fill_nan(None))
    )
    joined = rows.join(shares, on="name", how="left")
    return joined.with_columns(shape_ns=pl.col("total_ns") * pl.col("share")).drop("share")


def cupti_shapes(launches: pl.DataFrame) -> pl.DataFrame:
    """Return a trace's shapes, from launches that have the columns of CUPTI_SHAPE."""
    sizes = {part: pl.concat_str(pl.col(f"^{part}[XYZ]$"), separator="x") for part in ("grid", "block")}
    return launches.with_columns(**sizes).select("name", "start", *SHAPE)
