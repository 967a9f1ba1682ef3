"""From stored answers to scores, tables and verdicts. Nothing here calls a model or starts Ray."""
