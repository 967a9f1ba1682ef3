"""Stages whose model is behind an API: paced, budgeted, retried, and holding no GPU."""
