"""The networks, written to load the released checkpoints. Imports torch and numpy only."""
