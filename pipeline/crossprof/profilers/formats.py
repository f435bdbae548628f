"""This is the registry of file formats. To add one, write a module with a `Format` and list it here."""

from crossprof.profilers.ncu import read_csv as ncu_csv
from crossprof.profilers.ncu import read_report as ncu_report
from crossprof.profilers.nsys import read_csv as nsys_csv
from crossprof.profilers.nsys import read_report as nsys_report
from crossprof.profilers.nsys import read_sqlite as nsys_sqlite
from crossprof.profilers.nvprof import read_csv as nvprof_csv
from crossprof.profilers.nvprof import read_metrics as nvprof_metrics
from crossprof.profilers.nvprof import read_sqlite as nvprof_sqlite
from crossprof.profilers.nvprof import read_text as nvprof_text
from crossprof.profilers.parsing.input_file import Format

# A file is read as the first format that matches it. Those that need only its first bytes come first.
FORMATS: list[Format] = [
    nsys_sqlite.EXPORT,
    nvprof_sqlite.DATABASE,
    nsys_report.REPORT,
    ncu_report.REPORT,
    nvprof_text.SUMMARY,
    ncu_csv.DETAILS,
    ncu_csv.PER_KERNEL,
    ncu_csv.RAW,
    nvprof_metrics.METRICS,
    nvprof_csv.SUMMARY,
    nsys_csv.SUMMARY,
    nsys_csv.TRACE,
    nvprof_csv.TRACE,
    # A log that says so may still have a table of API calls, so these come last.
    ncu_csv.NO_KERNELS,
    nvprof_text.NO_KERNELS,
]
