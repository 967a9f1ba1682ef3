"""The run folder's record of what its calls have cost."""
