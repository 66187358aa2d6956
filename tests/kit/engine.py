"""The Docker engine that scripts/with-docker starts. No test uses any other."""

import os
import subprocess

import pytest

from shaketable.sandbox.docker.ownership import labels

NEEDS_ENGINE = [
    pytest.mark.slow,
    pytest.mark.docker,
    pytest.mark.skipif("PRIVATE_ENGINE" not in os.environ, reason="runs under scripts/with-docker"),
]
SANDBOXES = ["bubblewrap", pytest.param("docker", marks=NEEDS_ENGINE)]


def leftovers():
    """Every container, network and volume of this data folder."""
    mine = f"label=shaketable.home={labels('')['shaketable.home']}"
    listings = (["ps", "--all"], ["network", "ls"], ["volume", "ls"])
    argvs = (["docker", *listing, "-q", "--filter", mine] for listing in listings)
    return [name for argv in argvs for name in subprocess.check_output(argv, text=True).split()]
