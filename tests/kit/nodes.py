"""Real Ray nodes on this machine. Ray listens on every interface and asks cloud metadata addresses, so they
start only inside a private network namespace, which `in_private_network` makes."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from kit.cli import wait_until

ADDRESS = "127.0.0.2:6379"
MEMORY_MB = 8192
_AS_ROOT = ["--map-root-user"] * bool(os.geteuid())
_OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount-proc"]
# SIOCSIFFLAGS with IFF_UP, since `ip` is not on every machine.
_LOOPBACK_UP = (
    "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sh22x', b'lo', 1))"
)


def in_private_network(*argv):
    """A command line. When its process ends, so does everything that it started."""
    start = ["sh", "-c", '"$0" -c "$1" && shift && "$@"', sys.executable, _LOOPBACK_UP]
    return ["unshare", *_AS_ROOT, "--net", *_OWN_PROCESSES, *start, *map(str, argv)]


def is_private():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


class Node:
    """It has a home of its own, none of the driver's variables, and an empty folder in place of `hidden`."""

    def __init__(self, cluster, name, cpus, *, head):
        self.home = cluster.folder / name
        self.home.mkdir()
        self._log = cluster.folder / f"{name}.log"
        role = [f"--address={ADDRESS}"]
        if head:
            role = ["--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={cluster.folder}/ray"]
        role.append(f"--node-ip-address=127.0.0.{2 + len(cluster.nodes)}")
        sizes = [f"--num-cpus={cpus}", f"--memory={MEMORY_MB << 20}", f"--object-store-memory={100 << 20}"]
        start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
        # The head shares the driver's processes, as Ray expects. Any other node can be killed whole.
        apart = ["--mount"] if head else _OWN_PROCESSES
        hide = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', cluster.hidden]
        env = cluster.env | {"HOME": str(self.home), "SHAKETABLE_HOME": str(self.home)}
        with open(self._log, "w") as log:
            self._process = subprocess.Popen(
                ["unshare", *apart, *hide, *start, *role, *sizes],
                cwd=self.home,
                env=env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait(self):
        wait_until(lambda: self._process.poll() is not None or "--block" in self._log.read_text(), 300)
        assert self._process.poll() is None, self._log.read_text()
        return self

    def kill(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


class Cluster:
    def __init__(self, folder, hidden):
        self.folder, self.hidden, self.nodes = folder, hidden, []
        self.ray_env = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": str(folder),
            "RAY_health_check_period_ms": "500",
            "RAY_health_check_initial_delay_ms": "500",
            "RAY_worker_register_timeout_seconds": "300",
            "RAY_worker_niceness": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
        }
        kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        self.env = kept | self.ray_env | {"PYTHONUNBUFFERED": "1"}

    def add(self, cpus):
        assert is_private(), "Ray must not start on a real network"
        self.nodes.append(Node(self, f"node{len(self.nodes)}", cpus, head=not self.nodes))
        return self.nodes[-1].wait()

    def files(self):
        """Ray's logs, and all else that the nodes have written."""
        return [path for path in self.folder.rglob("*") if not path.is_symlink() and path.is_file()]


@contextmanager
def open_nodes(hidden):
    # Directly in /tmp, since the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(Path(folder), hidden)
        try:
            yield cluster
        finally:
            for node in reversed(cluster.nodes):
                node.kill()
