"""What the gaps between transcripts are made of, and whether they survive other normalisers."""
