"""What models hear and see: audio, noise, faces, lip-sync, mouth crops and video files."""
