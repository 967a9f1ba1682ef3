"""Finding a face, making it speak, and cropping its mouth."""
