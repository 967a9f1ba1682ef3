"""One importer for each public data set, and babble."""
