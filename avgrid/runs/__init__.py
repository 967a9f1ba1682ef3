"""The run folder's format. Nothing here imports Ray."""
