"""The plain answer that a report opens with: one module for each of its questions."""
