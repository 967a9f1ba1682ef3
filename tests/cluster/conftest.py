import pytest

from support.clusters import Trial


@pytest.fixture
def trial(tmp_path, without_ray):
    """Makes a `Trial`. Its drivers are processes on real Ray; only the unbroken run is without."""
    made = []

    def make(*shape, **settings):
        made.append(Trial(tmp_path, *shape, **settings))
        return made[-1]

    yield make
    for each in made:
        each.close()
