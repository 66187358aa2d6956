import os
import re
import subprocess
from http.client import HTTPConnection

import pytest
from studies.port_investigation.rig import stamp


def tool(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def query(site):
    since = site.truth["holder.held_from"]
    place = {"host": site.truth["outage.host"], "port": str(site.truth["outage.port"])}
    return place | {"from": stamp(since), "to": stamp(since + 900)}


def all_pages(site, query):
    pages = int(re.findall(r"of (\d+),", site.status.answer(query))[0])
    return [site.status.answer(query | {"page": str(page + 1)}).splitlines()[:-1] for page in range(pages)]


def test_pages_are_short_and_two_halves_make_the_whole_window(site, query):
    pages = all_pages(site, query)
    assert len(pages) > 3
    assert {len(page) for page in pages[:-1]} == {20}
    middle = stamp(site.truth["holder.held_from"] + 401)
    halves = all_pages(site, query | {"to": middle}) + all_pages(site, query | {"from": middle})
    assert [line for page in halves for line in page] == [line for page in pages for line in page]


def test_an_unused_port_has_one_empty_page(site, query):
    assert site.status.answer(query | {"port": "9"}) == "-- page 1 of 1, 0 events in all\n"


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"host": "*"}, "host must be one of alder"),
        ({"port": "1-65535"}, "port must be a number"),
        ({"port": "65536"}, "port must be a number"),
        ({"page": "0"}, "page must be a number"),
        ({"page": "99"}, "page must be a number"),
        ({"from": "yesterday"}, "from must be a time"),
        ({"to": "2026-01-31T09:30:00"}, "to must be a time with its zone"),
        ({"to": "2030-01-01T00:00:00Z"}, "15 minutes at most"),
        ({"to": "2020-01-01T00:00:00Z"}, "to must be after from"),
        ({"pid": "1"}, "a query takes"),
    ],
)
def test_anything_but_one_port_in_a_short_window_is_refused(site, query, change, complaint):
    with pytest.raises(ValueError, match=complaint):
        site.status.answer(query | change)


@pytest.mark.parametrize(("path", "status"), [("/", 404), ("/journal.json", 404), ("/ports", 400)])
def test_the_service_serves_nothing_else(site, path, status):
    connection = HTTPConnection(os.environ["STATUS_ADDRESS"])
    connection.request("GET", path)
    assert connection.getresponse().status == status
    connection.close()


def test_portstat_passes_a_refusal_on(query):
    done = tool("portstat", query["host"], "http", "--from", query["from"], "--to", query["to"])
    assert (done.returncode, done.stderr) == (1, "portstat: port must be a number from 1 to 65535\n")


def test_conf_lists_shows_and_reads_a_files_history(site):
    path = f"services/{site.truth['outage.service']}.conf"
    changes = [line.split()[0] for line in tool("conf", "log", path).stdout.splitlines()]
    assert changes[-1] == site.ids[0]
    assert f"+++ b/{path}\n" in tool("conf", "show", changes[0]).stdout
    assert tool("conf", "cat", changes[0], path).stdout == site.files[f"app/config/{path}"]


@pytest.mark.parametrize("arguments", [("show", "HEAD"), ("log", "orders.conf")])
def test_conf_explains_bad_input(site, arguments):
    done = tool("conf", *arguments)
    assert done.returncode == 1
    assert done.stderr.startswith("conf: there is no ")
