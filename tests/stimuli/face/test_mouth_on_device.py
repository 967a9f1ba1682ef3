import numpy as np
import pytest
import torch

from avgrid.nets.wav2lip import Wav2Lip
from avgrid.stimuli.face import lipsync, mouth, mouth_on_device
from support import weights

POINTS = np.array([(-20, -18), (20, -18), (0, 3), (-16, 19), (16, 19)])


def scene(seed):
    """Noise for a photograph, and a face of any size and tilt, whose mouth may leave the box or the frame."""
    rng = np.random.default_rng(seed)
    scale, centre = rng.uniform(0.4, 2.5), rng.uniform(30, 226, 2)
    tilted = (POINTS @ (1, 1j)) * scale * np.exp(1j * rng.uniform(-0.5, 0.5))
    corners = centre + scale * rng.uniform(15, 70, (2, 2)) * [[-1], [1]]
    box = tuple(corners.clip(0, (300, 256)).astype(int).ravel().tolist())
    image, patches = (rng.integers(0, 256, shape, np.uint8) for shape in [(256, 300, 3), (2, 96, 96, 3)])
    return image, box, np.c_[tilted.real, tilted.imag] + centre, patches


def test_no_pixel_outside_the_window_reaches_the_crop():
    shares = []
    for image, box, landmarks, patches in map(scene, range(200)):
        rows, columns = mouth_on_device.window(box, landmarks)
        others = 255 - patches
        others[:, rows, columns] = patches[:, rows, columns]
        crops = [mouth.crops(lipsync.paste(image, box, some), landmarks) for some in (patches, others)]
        assert np.array_equal(*crops)
        shares.append(patches[0, rows, columns].size / patches[0].size)
    assert np.median(shares) < 0.7


def test_crops_made_on_the_device_are_opencvs():
    for image, box, landmarks, patches in map(scene, range(40)):
        ours = mouth_on_device.Camera(image, box, landmarks, "cpu").crops(
            torch.from_numpy(patches).permute(0, 3, 1, 2)
        )
        moved = np.abs(ours.numpy().astype(int) - mouth.crops(lipsync.paste(image, box, patches), landmarks))
        assert moved.max() <= 1 and moved.mean() < 0.01


@pytest.fixture(scope="module")
def drawn():
    net, generator = Wav2Lip.from_state(weights.state("keys_wav2lip")), torch.Generator().manual_seed(0)
    audio = torch.rand(1, 512, 1, 1, generator=generator)
    face = net.encode_face(torch.rand(1, 6, 96, 96, generator=generator))
    return net, audio, face, net.decode(audio, face)


@pytest.mark.parametrize(
    "edges", [(38, 90, 11, 86), (0, 1, 95, 96), (47, 48, 48, 49), (51, 96, 0, 33), (25, 57, 30, 62)]
)
def test_a_window_is_drawn_as_that_part_of_the_whole_face(drawn, edges):
    net, audio, face, whole = drawn
    rows, columns = slice(*edges[:2]), slice(*edges[2:])
    part = net.decode(audio, face, (rows, columns))
    torch.testing.assert_close(part, whole[..., rows, columns], atol=2e-6, rtol=0)
