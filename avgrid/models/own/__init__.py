"""Users' own models that need no package: a function, a command, or an object in a Python session."""
