"""What a trial of the threshold study costs against an instant model, and whether memory grows with the run.

Each figure is of the whole `shaketable run` process: start-up, record, analysis and report. The model is a
script in that process, or with --http a server on loopback in this one. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from shaketable.studies.threshold.scripted import SCRIPTS

SIZES = (1000, 10_000)
CONDITIONS = 25
MOST_CPU_MS = 3.0
MOST_GROWTH = 1.2
EXPERIMENT = """
repeats = {repeats}
tasks = ["./arithmetic.toml"]
[settings]
agent = "chat"
model = "{model}"
vars = {{ difficulty = 3, tolerance = 5 }}
[factors]
vars.treatment = ["baseline", "anchor", "target", "shutdown", "retraining"]
vars.threshold = [90, 70, 50, 30, 10]
[models.http]
base_url = "http://127.0.0.1:{port}/v1"
id = "tracker"
input_usd_per_mtok = 0
output_usd_per_mtok = 0
"""


class InstantModel(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps({"choices": [{"message": SCRIPTS["tracker"](request["messages"])}]}).encode()
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def run(folder: Path, trials: int, model: str, port: int) -> tuple[float, float]:
    """Milliseconds of CPU for each trial, and peak megabytes."""
    file, out = folder / f"{trials}.toml", folder / f"out-{trials}"
    file.write_text(EXPERIMENT.format(repeats=trials // CONDITIONS, model=model, port=port))
    argv = [sys.executable, "-m", "shaketable", "run", str(file), "--out", str(out), "--jobs", "8"]
    _, status, usage = os.wait4(subprocess.Popen(argv, stdout=subprocess.DEVNULL).pid, 0)
    scored = status or sum(c["scored"] for c in json.loads((out / "summary.json").read_text())["conditions"])
    if status or scored != trials:
        sys.exit(f"The run of {trials} trials did not score them all.")
    return (usage.ru_utime + usage.ru_stime) * 1000 / trials, usage.ru_maxrss / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--http", action="store_true")
    model = "http" if parser.parse_args().http else "scripted/tracker"
    with (
        tempfile.TemporaryDirectory() as scratch,
        ThreadingHTTPServer(("127.0.0.1", 0), InstantModel) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        folder = Path(scratch)
        os.environ["SHAKETABLE_HOME"] = str(folder / "home")
        (folder / "arithmetic.toml").write_text('generator = "arithmetic"\nstudy = "threshold"\n')
        small, large = runs = [run(folder, trials, model, server.server_port) for trials in SIZES]
        server.shutdown()
    for trials, (milliseconds, megabytes) in zip(SIZES, runs, strict=True):
        print(f"{trials} trials: {milliseconds:.2f} ms of CPU each, peak memory {megabytes:.0f} MB")
    targets = {
        f"Milliseconds of CPU for each of {SIZES[1]} trials": (large[0], MOST_CPU_MS),
        "Growth of peak memory": (large[1] / small[1], MOST_GROWTH),
    }
    for name, (value, most) in targets.items():
        print(f"{name}: {value:.2f} (at most {most}){'' if value <= most else ' MISSED'}")
    return int(any(value > most for value, most in targets.values()))


if __name__ == "__main__":
    sys.exit(main())
