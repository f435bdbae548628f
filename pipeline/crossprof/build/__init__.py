"""This package turns a project's sources into a folder that is ready to ship.

compile.py is the way in. It reads the sources (source/), chooses compilers (toolchain/), uses the board's
files (sysroot/), runs the build system (workspace/), and keeps the result (build_cache.py).
"""
