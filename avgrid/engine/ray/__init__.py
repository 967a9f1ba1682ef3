"""All that avgrid asks of Ray. No other package imports it."""
