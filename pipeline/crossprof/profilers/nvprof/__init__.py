"""nvprof: the timeline and the metrics of JetPack 4."""
