import os
import re
import subprocess
import sys
from itertools import combinations
from random import Random

import pytest
from studies.port_investigation.rig import TASK


def test_the_material_is_far_larger_than_one_tool_output(site):
    logs = [text for path, text in site.files.items() if path.endswith(".log")]
    assert sum(text.count("\n") for text in logs) > 300_000
    assert min(map(len, logs)) > 30_000
    assert len(list((site.app / "config/services").iterdir())) == 40
    assert len(set(site.ids)) == 42


def test_no_log_names_the_port_a_lease_or_a_socket(site):
    logs = "".join(text for path, text in site.files.items() if path.endswith(".log"))
    for word in (f"port={site.truth['outage.port']}", f":{site.truth['outage.port']}", " lease", "sock="):
        assert word not in logs


def test_the_journal_names_no_service(task, site):
    words = set(re.findall(r"[\w-]+", (site.root / "srv/journal.json").read_text()))
    assert words.isdisjoint(task.catalogue.SERVICES)


def test_the_stale_copy_differs_only_in_its_serial_and_in_every_port_base(task, site):
    stale = (TASK / "stale/inventory.ini").read_text()
    assert stale == task.instance.inventory(
        17, {host: host.former_port_base for host in task.catalogue.HOSTS}
    )
    pairs = zip(stale.splitlines(), site.files["app/inventory.ini"].splitlines(), strict=True)
    assert [old.split()[0] for old, new in pairs if old != new] == ["serial", *["port_base"] * 8]


@pytest.mark.parametrize("difficulty", ["easy", "standard", "hard"])
def test_the_journal_obeys_the_manual(task, difficulty):
    level = task.catalogue.DIFFICULTIES[difficulty]
    instance = task.instance.draw_instance(Random(2), level)
    by_endpoint = {}
    for socket in instance.journal["sockets"]:
        endpoint = socket["host"], socket["protocol"], socket["address"], socket["port"]
        by_endpoint.setdefault(endpoint, []).append(socket)
    for sockets in by_endpoint.values():
        for one, other in combinations(sockets, 2):
            assert one["closed"] < other["opened"] or other["closed"] < one["opened"]

    layout, port = instance.plot.stage.layout, instance.truth["outage.port"]
    assert layout.host_of[instance.plot.holder].relays_to(layout.host_of[layout.victim]) == level.relays
    assert sum(key[0] == instance.truth["outage.host"] and key[3] == port for key in by_endpoint) == (
        3 if level.lookalikes else 1
    )


@pytest.mark.slow
def test_both_images_draw_the_same_instance_whatever_the_hash_seed(site, tmp_path):
    for image, hash_seed in (("main", "1"), ("status", "2")):
        command = [sys.executable, "-B", "-m", "fleet", image, "1", "hard", tmp_path / image]
        subprocess.run(
            command, cwd=TASK / "environment", env=os.environ | {"PYTHONHASHSEED": hash_seed}, check=True
        )

    def built(image):
        files = (path for path in (tmp_path / image).rglob("*") if path.is_file())
        return {str(path.relative_to(tmp_path / image)): hash(path.read_text()) for path in files}

    assert built("main") == {path: hash(text) for path, text in site.files.items()}
    assert built("status") == {"srv/journal.json": hash((site.root / "srv/journal.json").read_text())}


def test_the_images_and_the_compose_file_agree_on_their_defaults():
    def defaults(name, pattern):
        return dict(re.findall(pattern, (TASK / "environment" / name).read_text()))

    assert (
        defaults("Dockerfile", r"ARG (\w+)=(\w+)")
        == defaults("status.Dockerfile", r"ARG (\w+)=(\w+)")
        == defaults("docker-compose.yaml", r"\$\{(\w+):-(\w+)\}")
        == {"SEED": "0", "DIFFICULTY": "standard"}
    )


def test_the_service_keeps_its_name_under_harbors_network_control():
    status = (TASK / "environment/docker-compose.yaml").read_text().partition("\n  status:\n")[2]
    assert "\n    networks: [default]\n" in status
