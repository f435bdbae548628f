"""Each command is a typed function in a module of its name. `options` describes their signatures.

A command calls a workflow and chooses a report. It imports them inside the function, so that `--help` and the
other commands do not wait for their libraries.
"""
