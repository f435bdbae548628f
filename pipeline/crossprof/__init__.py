"""Cross-build, verify, deploy and profile CUDA programs. The only public import is `crossprof.tasks`."""
