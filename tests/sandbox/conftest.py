import asyncio

import pytest
from sandbox.bench import built, task_with

STEPS = """WORKDIR /app
RUN mkdir -p docs/deep /opt/kit/lib /usr/local/share/kit && echo old > note && echo page > docs/deep/page \\
 && echo tool > /opt/kit/lib/tool && echo conf > /etc/kit.conf && echo data > /usr/local/share/kit/data \\
 && echo twin > twin && ln twin twin2 && ln -s note pointer && echo scratch > /tmp/scratch
"""


@pytest.fixture(scope="session")
def environment(shaketable_home, tmp_path_factory):
    """Has files both in the copied workspace and in the overlaid layers."""
    return asyncio.run(built(task_with(tmp_path_factory.mktemp("task"), STEPS)))


@pytest.fixture
async def box(environment):
    async with environment.start(network=False) as sandbox:
        yield sandbox
