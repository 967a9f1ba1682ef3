"""Where the answers come from: a run folder, or a table from elsewhere."""
