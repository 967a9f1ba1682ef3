"""From stored answers to scores and statistics. Nothing here calls a model or starts Ray."""
