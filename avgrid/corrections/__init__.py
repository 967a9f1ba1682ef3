"""The correction loop: people hear clips, and their corrections make a new table."""
