"""Speaking a script in many voices."""
