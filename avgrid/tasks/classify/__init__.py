"""The classification task: named fields, each with a true value in the table."""
