"""One adapter per kind of model. Each loads its heavy libraries only in `load`."""
