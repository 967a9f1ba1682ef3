"""Responses, and the judges' verdicts on them."""
