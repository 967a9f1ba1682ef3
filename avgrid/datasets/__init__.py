"""One importer for each public data set and for each common layout, and babble."""
