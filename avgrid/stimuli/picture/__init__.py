"""The levels of a study's `video` axis. Each owns its settings, its key, its size and its rendering."""
