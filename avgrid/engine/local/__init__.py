"""Workers that hold a network in memory."""
