"""This is the registry of profilers.

To add one, write a module with a subclass of `Profiler`, list it here, and name it in model/profilers.py.
"""

from crossprof.profilers.capture.recording import Profiler
from crossprof.profilers.ncu.capture import Ncu
from crossprof.profilers.nsys.capture import Nsys
from crossprof.profilers.nvprof.capture import Nvprof

PROFILERS: dict[str, type[Profiler]] = {
    "nsys": Nsys,
    "nvprof": Nvprof,
    "ncu": Ncu,
}
