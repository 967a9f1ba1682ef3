"""The report's figures, by matplotlib. `chart` and `drawing` load it only once something is drawn."""
