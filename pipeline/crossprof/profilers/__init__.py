"""This package runs nsys, nvprof and ncu, and reads their files into the one table.

`formats.py` lists the readers. A reader loads a file's contents, and `aggregate/` derives rows from them.
"""
