"""The study file, users' tables, and the grid of cells that they make."""
