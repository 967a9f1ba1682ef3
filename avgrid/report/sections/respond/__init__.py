"""The sections of a `respond` task."""
