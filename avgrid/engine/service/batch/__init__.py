"""Gemini's Batch API."""
