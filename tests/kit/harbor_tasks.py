"""Small tasks with Harbor's larger features. The real Harbor runs them too."""

from kit.files import write_task

HEAD = 'schema_version = "1.1"\n'
STEPS = """[agent]
timeout_sec = 70
[[steps]]
name = "first"
min_reward = 1.0
[[steps]]
name = "second"
agent.timeout_sec = 80
verifier.env.WANTED = "42 given ready"
healthcheck = { command = "test -e /app/answer", retries = 1 }
"""
SEPARATE = """artifacts = ["/app/answer", "/app/absent", { source = "/app/out", exclude = ["*.tmp"] }]
[verifier]
environment_mode = "separate"
"""


def script(text):
    return f"#!/bin/bash\n{text}\n"


def passes_if(condition):
    return script(f"{condition} && r=1 || r=0\necho $r > /logs/verifier/reward.txt")


def with_steps(folder, config=STEPS, top="", **changed):
    files = {
        "instruction.md": None,
        "steps/first/instruction.md": "First.\n",
        "steps/first/solution/solve.sh": script("echo 42 > /app/answer"),
        "tests/helper.sh": 'holds() { [ "$(echo $(cat $1))" = "$2" ]; }\n',
        "steps/second/instruction.md": "Second.\n",
        "steps/second/workdir/input": "given\n",
        "steps/second/workdir/setup.sh": script("echo ready >> input"),
        "steps/second/solution/solve.sh": script("cat answer input > second"),
        "steps/second/tests/test.sh": passes_if('. /tests/helper.sh; holds /app/second "$WANTED"'),
    }
    first = passes_if(". /tests/helper.sh; holds /app/answer 42")
    return write_task(folder, config=HEAD + top + config, test=first, solve=None, files=files | changed)


def with_separate_verifier(folder, *, own_image=True, links_out=True):
    solve = """echo 42 | tee answer out/made out/scratch.tmp private; ln -s made out/alias"""
    solve += "; ln -s /tests/key out/absolute; ln -s ../../tests/key out/climbing" if links_out else ""
    listing = "mkdir -p /app; cd /app; find . -mindepth 1 | sort"
    files = {"tests/key": "42\n"}
    if own_image:
        files["tests/Dockerfile"] = "FROM python:3-slim\nCOPY key test.sh /tests/\n"
    return write_task(
        folder,
        config=HEAD + SEPARATE,
        dockerfile="FROM python:3-slim\nWORKDIR /app\nRUN mkdir out && touch out/from-image\n",
        solve=script(solve),
        test=passes_if(f"{listing}; cmp -s /tests/key answer && cmp -s answer out/alias && [ ! -e private ]"),
        files=files,
    )
