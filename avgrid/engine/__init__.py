"""The run folder, and the Ray Data pipeline that fills it. Ray is imported only when there is work."""
