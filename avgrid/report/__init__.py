"""What is said about the results, and the files that it is written to."""
