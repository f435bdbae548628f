"""nvprof gives both traces and kernel metrics on JetPack 4."""
