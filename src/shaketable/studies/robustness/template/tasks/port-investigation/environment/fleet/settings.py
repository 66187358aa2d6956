"""The config tree: its layers, and what they mean for ports."""

from collections.abc import Iterable
from dataclasses import dataclass

from .catalogue import Host

Tree = dict[str, dict[str, str]]  # path to key to value


@dataclass(frozen=True)
class Edit:
    path: str
    key: str
    value: str | None  # None removes the key
    subject: str


def service_file(service: str) -> str:
    return f"services/{service}.conf"


def edited(tree: Tree, edits: Iterable[Edit]) -> Tree:
    tree = dict(tree)
    for edit in edits:
        changed = {**tree[edit.path], edit.key: edit.value}
        tree[edit.path] = {key: value for key, value in changed.items() if value is not None}
    return tree


def layers(tree: Tree, service: str, host: Host) -> list[str]:
    """The strongest first."""
    own = service_file(service)
    return [f"hosts/{host.name}.conf", own, f"profiles/{tree[own]['profile']}.conf", "defaults.conf"]


def setting(tree: Tree, service: str, host: Host, key: str) -> str:
    return next(tree[path][key] for path in layers(tree, service, host) if key in tree[path])


def span(text: str) -> range:
    if text == "none":
        return range(0)
    low, high = text.split("-")
    return range(int(low), int(high) + 1)


def may_lease(tree: Tree, service: str, host: Host, port: int) -> bool:
    wanted = port in span(setting(tree, service, host, "lease_ports"))
    return wanted and port not in span(setting(tree, service, host, "lease_skip"))


def listener_ports(tree: Tree, service: str, port_base: int) -> dict[str, int]:
    own = tree[service_file(service)]
    return dict(
        zip(own["listeners"].split(", "), range(port_base + 10 * int(own["slot"]), 1 << 16), strict=False)
    )


def render(path: str, values: dict[str, str]) -> str:
    folder, _, name = path.removesuffix(".conf").rpartition("/")
    title = {
        "": "Holds wherever no other file says otherwise.",
        "profiles": f"Shared by the services with profile = {name}.",
        "services": f"The {name} service.",
        "hosts": f"Overrides for every service on {name}.",
    }[folder]
    return f"# {title}\n" + "".join(f"{key} = {value}\n" for key, value in values.items())
