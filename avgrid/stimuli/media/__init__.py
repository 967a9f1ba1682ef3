"""Decoding and encoding recordings, photographs and videos."""
