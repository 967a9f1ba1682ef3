"""Models that run on the worker's own CPU or GPU."""
