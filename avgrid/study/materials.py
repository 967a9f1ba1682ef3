"""What stimuli are made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from avgrid import files
from avgrid.stimuli.face.detect import Detector
from avgrid.study.inputs.items import Clip, Face, NoiseLevel
from avgrid.study.inputs.samples import Sample, View


@dataclass(frozen=True)
class LipSyncer:
    checkpoint: files.Source
    precision: str


@dataclass
class Materials:
    """Every worker gets a copy. There are clips or samples, never both."""

    faces: dict[str, Face] = field(default_factory=dict)
    clips: dict[str, Clip] = field(default_factory=dict)
    noises: dict[str, NoiseLevel | None] = field(default_factory=dict)
    lipsync: dict[str, LipSyncer] = field(default_factory=dict)  # a face's other conditions are stills
    samples: dict[str, Sample] = field(default_factory=dict)
    views: dict[str, View] = field(default_factory=dict)  # the video conditions of samples
    detector: Detector | None = None  # if mouths are to be followed in samples' videos

    @property
    def items(self) -> Mapping[str, Clip | Sample]:
        return self.samples or self.clips
