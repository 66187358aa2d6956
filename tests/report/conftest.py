import pytest
from kit.files import run, write_task
from kit.pages import MARKUP
from kit.server import ModelServer, bash, results_in, say


@pytest.fixture(scope="session")
def marked_up(tmp_path_factory):
    """A run with markup wherever a user, a model, a sandbox or a verifier can put text."""
    folder = tmp_path_factory.mktemp("marked-up")
    test = f"echo '{MARKUP}'; echo '{{\"reward\": 1, \"<img src=x>\": 0}}' > /logs/verifier/reward.json"
    write_task(
        folder / "task", test=test, files={"instruction.md": f"`{MARKUP}`\n```\n{MARKUP}\n```\n{MARKUP}"}
    )
    levels = '["$\\\\bad{$ [/red] \\u001b[2J", "<script>z()</script>"]'
    command = f"echo '{MARKUP}' | tee '/app/<img src=x>'"
    with ModelServer() as server:
        server.model = lambda body: say(MARKUP) if results_in(body) else bash(command)
        text = f'[settings]\nmodel = "local"\n[factors]\nvars.x = {levels}{server.table()}'
        run(folder, text, top=f"name = '{MARKUP}'")
    return folder


@pytest.fixture
def no_figures(monkeypatch):
    """For tests of other things, since drawing takes most of a small report's time."""
    monkeypatch.setattr("shaketable.report.site.render", lambda *_: {"svg": b"<svg/>", "png": b"PNG"})
