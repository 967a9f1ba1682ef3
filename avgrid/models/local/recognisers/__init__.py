"""The speech recognisers of `type: transformers`, with a module for each way of decoding."""
