"""The transcription task, and the word errors that score it."""
