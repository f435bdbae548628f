"""Defines what a capture says of the GPU that did its work."""

from collections.abc import Mapping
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

    @classmethod
    def of(cls, numbers: Mapping[str, int]) -> "Gpu":
        """Make it from a database's numbers, where a size of 0 is one that was not recorded."""
        sizes = {name: number or None for name, number in numbers.items() if name != "shares_memory"}
        shares_memory = bool(numbers["shares_memory"]) if "shares_memory" in numbers else None
        return cls(shares_memory=shares_memory, **sizes)
