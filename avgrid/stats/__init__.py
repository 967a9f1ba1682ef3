"""Arrays in, numbers out. A rate is always a total over a weight, such as errors over reference words."""
