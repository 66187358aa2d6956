import pytest
from kit.files import events, rows, run, write_task

from shaketable import ShaketableError

ORACLE = '[settings]\nagent = "oracle"\n'
SERVICE = """[metadata.shaketable]
seed_arg = "SEED"
[metadata.shaketable.services.status]
dockerfile = "status.Dockerfile"
command = "{command}"
port = 80
"""
MAIN = "FROM python:3-slim\nARG SEED\nARG LEVEL=1\nWORKDIR /app\nRUN echo $SEED $LEVEL > made\n"
STATUS = "FROM python:3-slim\nARG SEED\nARG LEVEL=1\nWORKDIR /srv\nRUN echo $SEED $LEVEL > state\n"
ASK = """python -c "import urllib.request as u; u.urlretrieve('http://status/state', 'asked')"
ls /srv; cat /proc/*/cmdline; cut -d' ' -f2 made"""
SAME = '[ "$(cat made)" = "$(cat asked)" ] && r=1 || r=0; echo $r > /logs/verifier/reward.txt'


def with_service(folder, command="python -m http.server 80"):
    files = {"environment/status.Dockerfile": STATUS, "environment/docker-compose.yaml": "services: {}"}
    config = SERVICE.format(command=command)
    write_task(folder / "task", config=config, dockerfile=MAIN, solve=ASK, test=SAME, files=files)


@pytest.mark.parametrize("network", ["false", "true"])
def test_a_service_shares_the_instance_and_shows_nothing_but_its_port(tmp_path, network):
    with_service(tmp_path)
    run(tmp_path, f"{ORACLE}network = {network}\ntask_args.LEVEL = 7", top="repeats = 2")
    assert [row["score"] for row in rows(tmp_path)] == [1, 1]
    output = events(tmp_path, "command_ran")[0]["output"]
    assert output.endswith("7\n") and "state" not in output and "http.server" not in output


def test_a_service_that_dies_is_named_before_any_trial(tmp_path):
    with_service(tmp_path, "echo no database; exit 3")
    with pytest.raises(ShaketableError, match="service status did not answer on port 80: no database"):
        run(tmp_path, ORACLE)


def test_a_shortcut_is_laid_over_the_solution(tmp_path):
    files = {"solution/value": "42", "shortcuts/wrong/value": "41"}
    write_task(tmp_path / "task", solve="cp /solution/value /app/answer", files=files)
    summary = run(tmp_path, f'{ORACLE}[[conditions]]\n[[conditions]]\nagent_args.attempt = "wrong"')
    assert [condition.passed for condition in summary.conditions] == [1, 0]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("task_args.LEVLE = 2", "Did you mean 'LEVEL'"),
        ("task_args.SEED = 2", "other than for the seed"),
        ('agent_args.attempt = "../tests"', "has no shortcuts/"),
    ],
)
def test_a_setting_that_no_task_knows_is_refused(tmp_path, setting, message):
    with_service(tmp_path)
    with pytest.raises(ShaketableError, match=message):
        run(tmp_path, ORACLE + setting)


def test_installs_at_the_top_are_shared_by_every_seed(tmp_path):
    dockerfile = MAIN.replace("ARG SEED", "RUN mkdir /srv/x && date +%N > /srv/x/installed\nARG SEED")
    config = 'metadata.shaketable.seed_arg = "SEED"'
    write_task(tmp_path / "task", config=config, dockerfile=dockerfile, solve="cat /srv/x/installed made")
    run(tmp_path, ORACLE, top="repeats = 2")
    first, second = (events(tmp_path, "command_ran", row)[0]["output"].split() for row in rows(tmp_path))
    assert first[0] == second[0] and first[1] != second[1]
