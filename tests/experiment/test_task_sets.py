"""Planning with task sets: choosing tasks, downloading them, and the settings that they get."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from kit import cli
from kit.files import every_byte, write_task
from kit.repositories import commit, git, serving, write_file, write_repository

from shaketable import execution, plan_experiment
from shaketable.core.errors import ShaketableError
from shaketable.tasks import repository

MAIN = '{ git = "./repo", rev = "main" }'
NOP = '[settings]\nagent = "nop"\n'


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("SHAKETABLE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def plan(tmp_path):
    return lambda tasks, text=NOP: plan_experiment(write_file(tmp_path, tasks, text))


@pytest.fixture
def error(plan):
    def message(tasks, text=NOP):
        with pytest.raises(ShaketableError) as caught:
            plan(tasks, text)
        return str(caught.value)

    return message


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.fixture
def folder(tmp_path):
    for name in ("fix-git", "git-a", "git-b", "git-c", "odd[1]"):
        write_task(tmp_path / "set" / name)
    return tmp_path / "set"


def reasons(preview):
    return {one.task: one.detail or one.cause for one in preview.task_sets[0].left_out}


def pasted(file, text):
    line = next(line for line in text.splitlines() if line.startswith("tasks = "))
    file.write_text(line + "\n" + file.read_text().partition("\n")[2])
    return file


def test_include_exclude_and_limit_apply_in_that_order(plan, folder):
    preview = plan('{ path = "./set", include = ["git-*", "odd[1]"], exclude = "git-a/", limit = 2 }')
    assert preview.tasks == ["git-b", "git-c"]
    assert reasons(preview) == {"fix-git": "include", "git-a": "exclude", "odd[1]": "limit"}
    assert preview.notices == [
        "./set gives 2 of its 5 tasks. Not included: fix-git. Excluded: git-a. Over the limit: odd[1]."
    ]
    assert preview.plan_hash == plan('"./set/git-b", "./set/git-c"').plan_hash


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ('path = "set", include = ["fixgit"]', "matches none of the set's 5 tasks. Did you mean 'fix-git'?"),
        ('path = "set", include = ["git"]', 'whole name, as "*git*" does'),
        ('path = "set", exclude = ["set/git-a"]', "name alone"),
        ('path = "set", include = "git-a,git-b"', "its own quotes"),
        ('path = "set", exclude = ["*"]', "leaves none"),
        ('path = "set", limit = 0', "tasks[1].limit"),
        ('path = "set", includes = ["a"]', "Did you mean 'include'?"),
        ('path = "sett"', "Did you mean 'set'?"),
        ('path = "."', 'Did you mean path = "./set"?'),
        ('path = "set", rev = "main"', "Add git"),
        ("limit = 3", "needs a path, or git and rev"),
        ('git = "./repo"', "tasks[1].rev: is needed"),
        ('git = "./repo", rev = "--upload-pack=x"', "tasks[1].rev: should be a commit"),
        ('git = "./repo", rev = "main:refs/heads/x"', "tasks[1].rev: should be a commit"),
        ('git = "--upload-pack=x", rev = "main"', "no - first"),
        ('git = "ssh://-oOption=x/repo", rev = "main"', "neither a folder nor a URL"),
        ('git = "ext::true", rev = "main"', "neither a folder nor a URL"),
        ('git = "./nowhere", rev = "main"', "neither a folder nor a URL"),
        ('git = "./repo", rev = "main", path = "tasks/../.."', "inside the repository"),
        ('git = "./repo", rev = "main", path = "/etc"', "inside the repository"),
        ('git = "https://github.com/a/b/tree/main/tasks", rev = "main"', 'git = "https://github.com/a/b"'),
    ],
)
def test_a_mistake_in_a_set_is_explained(error, folder, entry, said):
    assert said in error(f"{{ {entry} }}")


def test_refused_tasks_are_left_out_and_the_line_to_paste_gives_the_same_plan(plan, folder, tmp_path):
    (folder / "fix-git/task.toml").write_text("environment.gpus = 1")
    (folder / "git-a/solution/solve.sh").unlink()
    write_task(folder / "git[0]", config='environment.env = { KEY = "${KEY}" }')
    preview = plan('{ path = "./set", limit = 5 }', '[settings]\nagent = "oracle"')
    assert preview.tasks == ["git-b", "git-c"]
    said = "\n".join(preview.notices)
    for words in ("fix-git is refused", "gpus", "git-a is refused", "solve.sh", "git[0] is refused", "KEY"):
        assert words in said
    again = plan_experiment(pasted(tmp_path / "experiment.toml", said))
    assert (again.plan_hash, again.task_sets[0].bad) == (preview.plan_hash, [])


def test_a_set_with_no_task_that_loads_is_an_error(error, tmp_path):
    write_task(tmp_path / "set/a", config="environment.gpus = 1")
    write_task(tmp_path / "set/b", config="not toml")
    assert [line.split()[0] for line in error('{ path = "set" }').splitlines() if "is refused" in line] == [
        "a",
        "b",
    ]


@pytest.mark.slow
def test_any_kind_of_revision_is_pinned_to_its_commit(plan, error, repo):
    first = write_repository(repo, "a")
    git(repo, "tag", "light")
    git(repo, "tag", "--annotate", "v1.0", "--message=First")
    second = write_repository(repo, "b")
    wanted = {
        "main": second,
        "HEAD": second,
        "light": first,
        "v1.0": first,
        first[:8]: first,
        first.upper(): first,
    }
    for rev, pinned in wanted.items():
        preview = plan(f'{{ git = "./repo", rev = "{rev}" }}')
        assert (preview.task_sets[0].commit, len(preview.tasks)) == (pinned, 1 + (pinned == second))
        assert pinned in preview.notices[0]
    git(repo, "branch", "light")
    assert "both a tag and a branch" in error('{ git = "./repo", rev = "light" }')
    assert "Did you mean 'v1.0'?" in error('{ git = "./repo", rev = "1.0" }')
    assert "has no commit" in error(f'{{ git = "./repo", rev = "{"1" * 40}" }}')


@pytest.mark.slow
def test_path_names_a_folder_of_tasks_or_one_task(plan, error, repo, tmp_path):
    write_repository(repo, "tasks/a", "tasks/b")
    assert 'Did you mean path = "tasks"?' in error(MAIN)
    assert "Did you mean 'tasks'?" in error('{ git = "./repo", rev = "main", path = "task" }')
    assert plan('{ git = "./repo", rev = "main", path = "./tasks/" }').tasks == ["a", "b"]
    assert plan(f'{{ git = "file://{repo}", rev = "main", path = "tasks/b" }}').tasks == ["b"]
    commit(write_task(tmp_path / "single.git"))
    assert plan('{ git = "single.git", rev = "main" }').tasks == ["single"]


@pytest.mark.slow
def test_a_download_is_cached_and_serves_when_the_repository_is_gone(plan, repo, tmp_path):
    pinned = write_repository(repo, "a")
    with serving(tmp_path) as server:
        by_branch, by_commit = (f'{{ git = "{server.url}/repo", rev = "{rev}" }}' for rev in ("main", pinned))
        first = plan(by_branch)
        server.paths.clear()
        assert (plan(by_commit).plan_hash, server.paths) == (first.plan_hash, [])
        shutil.rmtree(repo)
        offline = plan(by_branch)
    assert offline.plan_hash == first.plan_hash
    assert "can't be reached, so main is taken to be where it was last seen" in offline.notices[0]


@pytest.mark.slow
def test_a_server_that_gives_only_whole_branches_still_gives_an_old_commit(plan, repo, tmp_path):
    old = write_repository(repo, "a")
    write_repository(repo, "b")
    with serving(tmp_path) as server:
        server.is_recent = False
        assert plan(f'{{ git = "{server.url}/repo", rev = "{old}" }}').tasks == ["a"]


@pytest.mark.slow
def test_downloads_at_the_same_time_fetch_once(repo, tmp_path):
    pinned = write_repository(repo, "a", "b")
    with serving(tmp_path) as server, ThreadPoolExecutor(4) as pool:
        file = write_file(tmp_path, f'{{ git = "{server.url}/repo", rev = "{pinned}" }}')
        assert [one.tasks for one in pool.map(plan_experiment, [file] * 4)] == [["a", "b"]] * 4
        assert sum("info/refs" in path for path in server.paths) == 1


@pytest.mark.slow
def test_a_download_that_was_killed_leaves_nothing_in_the_way(repo, tmp_path):
    pinned, asked, go_on = write_repository(repo, "a"), threading.Event(), threading.Event()
    with serving(tmp_path) as server:
        server.on_request = lambda _: asked.is_set() or (asked.set(), go_on.wait(120))
        file = write_file(tmp_path, f'{{ git = "{server.url}/repo", rev = "{pinned}" }}')
        with cli.start("plan", file, cwd=tmp_path) as killed:
            assert asked.wait(120)
            killed.kill()
        try:
            assert plan_experiment(file).tasks == ["a"]
            assert list(repository.repositories_folder().glob("fetching/*/*")) == []
        finally:
            go_on.set()


@pytest.mark.slow
def test_a_login_is_used_and_never_shown_or_stored(plan, error, repo, tmp_path):
    write_repository(repo, "a", b={"config": "environment.gpus = 1"})
    with serving(tmp_path, login="reader:s3cret/word") as server:
        url = server.url.replace("://", "://reader:s3cret%2Fword@") + "/repo"
        preview = plan(f'{{ git = "{url}", rev = "main" }}')
        shown = [
            preview.model_dump_json(),
            error(f'{{ git = "{url}", rev = "other" }}'),
            error(f'{{ git = "{url}-gone", rev = "main" }}'),
            error(f'{{ git = "{url.replace("word", "wrong")}", rev = "other" }}'),
            error(f'{{ git = "{url.replace("%2F", "/")}", rev = "main" }}'),
            error(f'{{ git = "{server.url}/repo?token=s3cret", rev = "main" }}'),
            error(f'{{ git = ["{url}"], rev = "main" }}'),
            error(f'{{ git = "{url}" rev = "main" }}'),
            error(f'{{ path = "{url}" }}'),
            error(f'"{url}"'),
        ]
    assert preview.task_sets[0].git == f"{server.url}/repo"
    assert "put your login back" in preview.notices[-1]
    assert [text for text in shown if "s3cret" in text or "reader" in text] == []
    assert not any(b"s3cret" in content for content in every_byte(tmp_path / "home").values())


@pytest.mark.slow
def test_a_task_that_reaches_out_or_lacks_files_is_refused_by_name(plan, repo, tmp_path):
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    compose = "environment/docker-compose.yaml"
    pinned = write_repository(
        repo,
        *("plain", "link-out", "link-up", "link-within", "with-submodule", "new\nline"),
        lfs={"files": {"environment/data.bin": pointer}},
        env_file={"files": {compose: "services:\n  main:\n    env_file: ../../keys\n"}},
        escaped={"files": {compose: 'services:\n  main:\n    "env\\x5ffile": ../../keys\n'}},
        compose={"files": {compose: "# These include a database.\nservices:\n  db:\n    image: db\n"}},
    )
    (tmp_path / "private").write_text("Not for tasks.")
    (repo / "link-out/instruction.md").unlink()
    (repo / "link-out/instruction.md").symlink_to(tmp_path / "private")
    (repo / "link-up/environment/answers").symlink_to("../../plain/solution")
    (repo / "link-within/environment/again").symlink_to("Dockerfile")
    (repo / "link-task").symlink_to(write_task(tmp_path / "local"))
    git(repo, "add", "--all")
    for path in ("submodule", "with-submodule/environment/library"):
        git(repo, "update-index", "--add", "--cacheinfo", f"160000,{pinned},{path}")
    git(repo, "commit", "--message=Add links")
    preview = plan(MAIN)
    assert preview.tasks == ["compose", "link-within", "plain"]
    wanted = {
        "env_file": "env_file/environment/docker-compose.yaml: has `env_file`",
        "escaped": "escaped/environment/docker-compose.yaml: has",
        "lfs": "lfs/environment/data.bin: is stored in Git LFS",
        "link-out": "link-out/instruction.md: is a link that leads out",
        "link-task": "link-task: is a link",
        "link-up": "link-up/environment/answers: is a link that leads out",
        "new?line": "its name should be",
        "submodule": "submodule: is a submodule",
        "with-submodule": "with-submodule/environment/library: is a submodule",
    }
    assert {name: why[: len(wanted[name])] for name, why in reasons(preview).items()} == wanted
    again = plan_experiment(pasted(tmp_path / "experiment.toml", preview.notices[-1]))
    assert (again.tasks, again.task_sets[0].bad) == (preview.tasks, [])


def test_path_is_not_followed_through_a_link(error, repo, tmp_path):
    write_task(tmp_path / "local/a")
    repo.mkdir()
    (repo / "tasks").symlink_to(tmp_path / "local")
    commit(repo)
    assert "has no folder 'tasks'" in error('{ git = "./repo", rev = "main", path = "tasks" }')


@pytest.mark.parametrize("name", ["..", ".git", "twice"])
def test_a_tree_that_would_write_outside_its_folder_is_refused(error, repo, tmp_path, name):
    write_repository(repo, "a")
    (outside := tmp_path / "outside").mkdir()
    link = git(repo, "hash-object", "-w", "--stdin", given=bytes(outside))
    entries = [("120000", name, link)] * (name == "twice") + [
        ("40000", name, git(repo, "rev-parse", "HEAD:a"))
    ]
    tree = b"".join(f"{mode} {path}\0".encode() + bytes.fromhex(one) for mode, path, one in entries)
    written = git(repo, "hash-object", "-w", "-t", "tree", "--literally", "--stdin", given=tree)
    git(repo, "update-ref", "refs/heads/main", git(repo, "commit-tree", written, "-m", "Odd"))
    assert "can't be unpacked" in error(MAIN)
    assert list(outside.iterdir()) == list((tmp_path / "home").rglob("task.toml")) == []


def test_a_repository_past_the_limit_is_refused(error, repo, monkeypatch):
    write_repository(repo, "a")
    monkeypatch.setattr(repository, "MAX_FILES", 5)
    assert "over the limit" in error(MAIN)


@pytest.mark.slow
def test_no_hook_filter_or_command_runs_and_files_arrive_as_stored(repo, tmp_path, monkeypatch):
    ran, hooks = tmp_path / "ran", tmp_path / "hooks"
    write_task(repo / "a", files={"environment/run.sh": "true\n"})
    (repo / "a/environment/run.sh").chmod(0o755)
    (repo / ".gitattributes").write_text("* filter=mark text eol=crlf\na/tests export-ignore\n")
    (repo / "experiment.toml").write_text(f'tasks = [{{ command = "touch {ran}" }}]')
    commit(repo)
    hooks.mkdir()
    for name in ("post-checkout", "reference-transaction"):
        (hooks / name).write_text(f"#!/bin/sh\ntouch {ran}\n")
        (hooks / name).chmod(0o755)
    (tmp_path / "config").write_text(f'[core]\nhooksPath = {hooks}\n[filter "mark"]\nsmudge = touch {ran}\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path / "nowhere"))
    short = git(repo, "rev-parse", "--short=10", "HEAD")
    downloaded = execution.load(write_file(tmp_path, f'{{ git = "./repo", rev = "{short}" }}'))
    assert downloaded.plan.tasks == execution.load(write_file(tmp_path, '"./repo/a"')).plan.tasks
    assert not ran.exists()


def settings_by_task(tmp_path, text):
    plan = execution.load(write_file(tmp_path, f'{MAIN}, "./local"', NOP + text)).plan
    every = {
        task: [plan.trial(plan.block(task, 1), c).condition.settings for c in plan.conditions]
        for task in plan.tasks
    }
    return {task: [(one.network, one.grading, one.base_image) for one in own] for task, own in every.items()}


LOCAL, HARBOR = (False, "snapshot", "host"), (True, "live", "pull")


@pytest.mark.parametrize(
    ("text", "downloaded", "local"),
    [
        ("", [HARBOR], [LOCAL]),
        ('network = false\ngrading = "snapshot"\nbase_image = "host"', [LOCAL], [LOCAL]),
        ('base_image = "host"', [(True, "live", "host")], [LOCAL]),
        ('workspace = "isolated"', [(True, "snapshot", "pull")], [LOCAL]),
        (
            "[factors]\nnetwork = [false, true]",
            [(False, "live", "pull"), HARBOR],
            [LOCAL, (True, *LOCAL[1:])],
        ),
        (
            '[[conditions]]\n[[conditions]]\ngrading = "snapshot"',
            [HARBOR, (True, "snapshot", "pull")],
            [LOCAL] * 2,
        ),
    ],
)
def test_downloaded_tasks_get_harbors_defaults_unless_a_setting_is_given(
    repo, tmp_path, text, downloaded, local
):
    write_repository(repo, "a")
    write_task(tmp_path / "local")
    assert settings_by_task(tmp_path, text) == {"a": downloaded, "local": local}


def test_live_grading_never_overrides_what_a_task_asks_for(repo, tmp_path):
    write_repository(
        repo,
        offline_agent={"config": 'agent.network_mode = "no-network"'},
        offline_tests={"config": 'verifier.network_mode = "no-network"'},
        some_paths={"config": 'metadata.shaketable.graded_paths = ["/app"]'},
    )
    write_task(tmp_path / "local")
    assert {own[0][1] for own in settings_by_task(tmp_path, "").values()} == {"snapshot"}


@pytest.mark.slow
def test_the_plan_names_the_downloaded_tasks_that_get_the_network_or_a_variable(plan, repo, tmp_path):
    offline = {"config": 'environment.allow_internet = false\nverifier.env = { K = "${TOKEN:-none}" }'}
    write_repository(repo, "a", "b", offline=offline)
    write_task(tmp_path / "local")

    def said(text):
        return [one for one in plan(f'{MAIN}, "./local"', NOP + text).notices if one.startswith("These down")]

    assert "can: a, b. To" in said("")[0]
    assert said("network = true") == said("")
    assert said("network = false") == []
    assert said('network = false\nallow_env = ["TOKEN", "OTHER"]') == [
        "These downloaded tasks will get this machine's variable TOKEN: offline."
    ]
