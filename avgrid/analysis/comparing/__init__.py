"""Runs side by side: which cells they share, and what changed on those."""
