"""Will these files run there? `elf` and `fatbin` read facts, and `kernels` and `linking` judge them."""

from crossprof.verify.hashing import code_hash
from crossprof.verify.shipment import library_folders
from crossprof.verify.verdict import File, Verdict, allowed_codes, verify

__all__ = ["File", "Verdict", "allowed_codes", "code_hash", "library_folders", "verify"]
