"""What the report says. Each module makes sections out of the results."""
