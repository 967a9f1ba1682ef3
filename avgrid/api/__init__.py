"""What the commands do, as functions. Bad input raises `InputError`; an incomplete run does not."""
