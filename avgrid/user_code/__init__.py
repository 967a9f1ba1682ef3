"""Users' own Python files: finding what they import, hashing them, and loading them in workers."""
