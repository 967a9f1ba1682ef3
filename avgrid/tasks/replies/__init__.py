"""Reading a model's reply, whatever the task."""
