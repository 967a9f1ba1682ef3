"""The task of answering a spoken request, and the judges that score it."""
