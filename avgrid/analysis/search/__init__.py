"""The search for subgroups that are served worse than everyone else."""
