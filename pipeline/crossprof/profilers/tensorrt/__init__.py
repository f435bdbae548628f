"""These modules give TensorRT's layers their rows, from trtexec's files and from the ranges of a trace."""
