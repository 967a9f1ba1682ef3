"""Users' tables: reading them as people save them, and writing ones that read back the same."""
