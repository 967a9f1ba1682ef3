"""Groups' values and the gaps between them, with intervals and tests."""
