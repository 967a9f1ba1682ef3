"""Studies in which people rate the responses that a judge has rated."""
