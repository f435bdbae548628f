"""Defines what a capture says of the GPU that did its work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    """These are the fields of the table's `gpu` column. Each is None where the capture does not say."""

    sm_count: int | None = None
    shares_memory: bool | None = None  # with the CPU, as on a Jetson
    max_warps_per_sm: int | None = None
    max_blocks_per_sm: int | None = None
    registers_per_sm: int | None = None
    shared_bytes_per_sm: int | None = None
