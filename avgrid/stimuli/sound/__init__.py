"""The levels of a study's `noise` axis, and the effects that they are made of."""

from avgrid.stimuli.sound.base import Clean, Sound, SoundEffect

__all__ = ["Clean", "Sound", "SoundEffect"]
