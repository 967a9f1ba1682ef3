"""The cells of a stage: how many there are, their order, and their keys."""
