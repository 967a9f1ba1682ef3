"""Fine-tuning a recogniser on a clips table."""
