import fcntl
import os

import pytest
from hypothesis import settings
from kit import cli
from kit.provider import BillingProvider
from kit.registry import NO_PUBLIC_REGISTRY, Registry
from kit.server import ModelServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shaketable_home(tmp_path_factory):
    """One cache for all tests, so that each image is built once and the user's own is never touched."""
    home = tmp_path_factory.mktemp("home")
    if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has its own ledger, and they share the images
        (cache := tmp_path_factory.getbasetemp().parent / "cache").mkdir(exist_ok=True)
        (home / "cache").symlink_to(cache)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "SHAKETABLE_HOME", str(home))
        # No test may reach a real provider, or use a real key.
        for provider in ("OPENROUTER", "ANTHROPIC", "OPENAI"):
            patch.delenv(f"{provider}_API_KEY", raising=False)
            patch.delenv(f"{provider}_BASE_URL", raising=False)
        if "PRIVATE_ENGINE" not in os.environ:  # nor any Docker engine but that of scripts/with-docker
            patch.setenv("DOCKER_HOST", f"unix://{home}/no-engine")
            patch.delenv("DOCKER_CONTEXT", raising=False)
        (home / "registries.conf").write_text(NO_PUBLIC_REGISTRY)  # nor a public image registry
        patch.setenv("CONTAINERS_REGISTRIES_CONF", str(home / "registries.conf"))
        yield home


@pytest.fixture(scope="session")
def demo_of(tmp_path_factory):
    """Runs a study's demo once for all workers. Its folder holds the run as `out`, and what it printed."""
    top = tmp_path_factory.getbasetemp()

    def of(study):
        folder = (top.parent if "PYTEST_XDIST_WORKER" in os.environ else top) / f"demo-{study}"
        folder.mkdir(exist_ok=True)
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "stdout").exists():
                done = cli.shaketable("demo", study, "--out", "out", cwd=folder)
                assert done.returncode == 0, done.stderr
                (folder / "stderr").write_text(done.stderr)
                (folder / "stdout").write_text(done.stdout)
        return folder

    return of


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """An empty image registry on loopback, and a data folder of its own, since a cache remembers tags."""
    with Registry(tmp_path / "registry") as running:
        monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(running.settings))
        monkeypatch.setenv("SHAKETABLE_HOME", str(tmp_path / "home"))
        yield running


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("shaketable.gateway.retry.FIRST_BACKOFF_SEC", 0.001)


@pytest.fixture
def empty_ledger(shaketable_home):
    """Removes the budgets that earlier tests made."""
    for file in shaketable_home.glob("budgets.sqlite*"):
        file.unlink()


@pytest.fixture
def provider(empty_ledger):
    """A server that keeps its own bill, and a ledger with nothing in it."""
    with BillingProvider() as running:
        yield running


@pytest.fixture
def no_pages(monkeypatch):
    """Drawing takes longer than a small run of question tasks does."""
    monkeypatch.setattr("shaketable.outputs.write_site", lambda *_, **__: None)
