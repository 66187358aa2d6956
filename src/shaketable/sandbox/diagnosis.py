"""What this machine lacks for sandboxes, and the command that mends it."""

import os
import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from shaketable.core.errors import SandboxError
from shaketable.core.sandbox import Limits
from shaketable.sandbox.bubblewrap import BubblewrapEnvironment
from shaketable.sandbox.cache import MEND_HOME
from shaketable.sandbox.docker.client import engine
from shaketable.sandbox.hiding import hidden_paths, is_in_system_folder
from shaketable.sandbox.host_layer import host_image
from shaketable.support.home import home

OLDEST_KERNEL = (5, 12)
KERNEL_SETTINGS = Path("/proc/sys")
_INSTALLERS = {
    "apt-get": "apt-get install bubblewrap",
    "dnf": "dnf install bubblewrap",
    "pacman": "pacman -S bubblewrap",
    "zypper": "zypper install bubblewrap",
}
_APPARMOR_PROFILE = "abi <abi/4.0>, profile bwrap {program} flags=(unconfined) {{ userns, }}"
_IN_A_CONTAINER = (
    "In a container, start it with --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined, and keep SHAKETABLE_HOME on a volume."
)


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str
    mend: str | None = None


async def diagnose() -> list[Check]:
    """Either sandbox is enough."""
    checks, docker = await _for_bubblewrap(), await check_docker()
    if not docker.passed:
        return checks if platform.system() == "Linux" else [docker]
    if failed := next((check for check in checks if not check.passed), None):
        return [Check("docker", True, f"{docker.detail}; it takes the place of bubblewrap ({failed.detail})")]
    return [*checks, docker]


async def check_docker() -> Check:
    try:
        return Check("docker", True, f"engine {(await engine())[0]}")
    except SandboxError as error:
        return Check("docker", False, str(error).partition("\n")[0], "Install Docker, and start it.")


async def why_not_bubblewrap() -> str | None:
    return next(
        (f"{check.name}: {check.detail}" for check in await _for_bubblewrap() if not check.passed), None
    )


async def _for_bubblewrap() -> list[Check]:
    checks = [_kernel(), _bubblewrap(), _data_folder()]
    return [*checks, await _sandbox()] if all(check.passed for check in checks) else checks


def _kernel() -> Check:
    system = f"{platform.system()} {platform.release()}"
    version = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if platform.system() == "Linux" and version >= OLDEST_KERNEL:
        return Check("kernel", True, system)
    mend = "Use Linux 5.12 or newer, or install Docker."
    return Check("kernel", False, f"{system} is not Linux 5.12 or newer", mend)


def _bubblewrap() -> Check:
    if program := shutil.which("bwrap"):
        return Check("bubblewrap", True, program)
    command = next((line for tool, line in _INSTALLERS.items() if shutil.which(tool)), None)
    mend = f"{_sudo()}{command}" if command else "Install your distribution's bubblewrap package."
    return Check("bubblewrap", False, "not installed", mend)


def _data_folder() -> Check:
    if is_in_system_folder(home()):
        # The kernel refuses an overlay of which one layer lies inside another.
        top = f"/{home().parts[1]}"
        return Check(
            "data folder", False, f"{home()} is in {top}", f"Set SHAKETABLE_HOME to a folder outside {top}."
        )
    nearest = next(folder for folder in (home(), *home().parents) if os.path.exists(folder))
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return Check("data folder", True, f"{home()}, {shutil.disk_usage(nearest).free >> 30} GiB free")
    return Check("data folder", False, f"{home()} can't be written", MEND_HOME)


async def _sandbox() -> Check:
    limits = Limits(memory_mb=256, disk_mb=16, processes=64)
    try:
        async with BubblewrapEnvironment(await host_image(), limits, hidden_paths()).start(
            network=False
        ) as box:
            done = await box.run("PATH=/usr/bin:/bin; touch /probe && tar --version", timeout_sec=30)
    except SandboxError as error:
        return Check("sandbox", False, str(error).partition("\n")[0], _namespace_mend())
    if done.exit_code:
        return Check("sandbox", False, done.output.strip(), "Install bash, coreutils and GNU tar.")
    owners = "" if os.geteuid() == 0 else "; without root, packages that change a file's owner won't install"
    return Check("sandbox", True, f"started, and ran a command{owners}")


def _namespace_mend() -> str:
    """Distributions restrict user namespaces in three different ways."""

    def setting(name: str) -> str:
        file = KERNEL_SETTINGS / name
        return file.read_text().strip() if os.access(file, os.R_OK) else ""

    sudo = _sudo()
    if setting("user/max_user_namespaces") == "0":
        return f"{sudo}sysctl -w user.max_user_namespaces=15000"
    if setting("kernel/unprivileged_userns_clone") == "0":
        return f"{sudo}sysctl -w kernel.unprivileged_userns_clone=1"
    if setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        profile = _APPARMOR_PROFILE.format(
            program=os.path.realpath(shutil.which("bwrap") or "/usr/bin/bwrap")
        )
        file = "/etc/apparmor.d/bwrap"
        return f"echo '{profile}' | {sudo}tee {file} && {sudo}apparmor_parser -r {file}"
    return f"Keep SHAKETABLE_HOME on a local disk. {_IN_A_CONTAINER}"


def _sudo() -> str:
    return "sudo " if os.geteuid() else ""
