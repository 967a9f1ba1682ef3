"""A study's faces, clips and samples: read from its tables, then checked and hashed."""
