"""Open models on vLLM's engine."""
