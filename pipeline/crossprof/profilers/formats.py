"""This is the registry of file formats. To add one, write a module with a `Format` and list it here."""

from crossprof.profilers.ncu import read_csv as ncu_csv
from crossprof.profilers.ncu import read_report as ncu_report
from crossprof.profilers.ncu import read_text as ncu_text
from crossprof.profilers.nsys import read_csv as nsys_csv
from crossprof.profilers.nsys import read_report as nsys_report
from crossprof.profilers.nsys import read_sqlite as nsys_sqlite
from crossprof.profilers.nsys import read_text as nsys_text
from crossprof.profilers.nvprof import read_csv as nvprof_csv
from crossprof.profilers.nvprof import read_metrics as nvprof_metrics
from crossprof.profilers.nvprof import read_sqlite as nvprof_sqlite
from crossprof.profilers.nvprof import read_text as nvprof_text
from crossprof.profilers.parsing.input_file import Format
from crossprof.profilers.pytorch import read_trace as pytorch_trace
from crossprof.profilers.tensorrt import read_layer_info, read_log, read_profile, read_times

# A file is read as the first format that matches it. Those that need only its first bytes come first.
FORMATS: list[Format] = [
    nsys_sqlite.EXPORT,
    nvprof_sqlite.DATABASE,
    nsys_report.REPORT,
    ncu_report.REPORT,
    pytorch_trace.TRACE,
    read_profile.PROFILE,
    read_times.TIMES,
    read_layer_info.LAYER_INFO,
    nvprof_text.SUMMARY,
    ncu_csv.DETAILS,
    ncu_csv.PER_KERNEL,
    ncu_csv.RAW,
    nvprof_metrics.METRICS,
    nvprof_csv.SUMMARY,
    nsys_csv.SUMMARY,
    nsys_csv.TRACE,
    nvprof_csv.TRACE,
    ncu_text.DETAILS,
    ncu_text.PER_KERNEL,
    nsys_text.SUMMARY,
    nsys_text.TRACE,
    nvprof_text.METRICS,
    nvprof_text.TRACE,
    # These logs may also hold one of the tables above, so they come last.
    read_log.LOG,
    ncu_csv.NO_KERNELS,
    nvprof_text.NO_KERNELS,
]
