import pytest
from studies.port_investigation.rig import load_task, running, stamp


@pytest.fixture(scope="package")
def task():
    return load_task()


@pytest.fixture(scope="package")
def built(task, tmp_path_factory):
    """One instance at full size. `hard` has every trap that the other levels have."""
    with running(task, 1, "hard", tmp_path_factory.mktemp("ports").resolve()) as site:
        yield site


@pytest.fixture
def site(built, monkeypatch):
    for name, value in built.env.items():
        monkeypatch.setenv(name, value)
    return built


@pytest.fixture
def finding(site):
    """The right finding, written from the generator's truth."""
    sections = {}
    for name, value in site.truth.items():
        section, field = name.split(".")
        is_time = isinstance(value, int) and value > 1 << 16
        sections.setdefault(section, {})[field] = stamp(value) if is_time else value
    return sections
