"""NeMo Gym's Docker provider."""

import asyncio
import urllib.request

from common import DATA, FETCH, FOLDER, IMAGE
from nemo_gym.sandbox.providers.base import SandboxSpec, SandboxStatus
from nemo_gym.sandbox.providers.docker.provider import DockerProvider

SERVE = "python3 -m http.server -d /new 8000 > /dev/null 2>&1 & until : < /dev/tcp/127.0.0.1/8000; do sleep 0.1; done"


async def main():
    provider = DockerProvider(create={"pids_limit": 512, "cap_drop": ["ALL"], "security_opt": ["no-new-privileges"]})
    resources = {"cpu": 1, "memory_mib": 256}
    spec = SandboxSpec(image=IMAGE, workdir="/work", env={"GIVEN": "a b"}, resources=resources, ports=[8000])
    sandbox = await provider.create(spec)
    try:
        ran = await provider.exec(sandbox, 'echo "$PWD $GIVEN $(nproc) $(cat)"; echo no >&2; exit 7', stdin=b"input")
        assert (ran.stdout, ran.stderr, ran.return_code, ran.error_type) == ("/work a b 1 input\n", "no\n", 7, None)
        assert (await provider.exec(sandbox, "id -un", user="nobody")).stdout == "nobody\n"
        assert (await provider.exec(sandbox, "sleep 600", timeout_s=1)).error_type == "timeout"
        assert (await provider.exec(sandbox, FETCH)).stdout.strip() == "hello"

        (FOLDER / "data").write_bytes(DATA)
        await provider.upload_file(sandbox, FOLDER / "data", "/new/data")
        await provider.download_file(sandbox, "/new/data", FOLDER / "new/copy")
        assert (FOLDER / "new/copy").read_bytes() == DATA

        await provider.exec(sandbox, SERVE)
        again = await provider.connect({"sandbox_id": sandbox.sandbox_id, "ports": [8000]})
        endpoint = (await provider.endpoint(again, 8000)).endpoint
        assert await asyncio.to_thread(lambda: urllib.request.urlopen(f"{endpoint}/data").read()) == DATA
        assert await provider.status(sandbox) == SandboxStatus.RUNNING
    finally:
        await provider.close(sandbox)
    assert await provider.status(sandbox) == SandboxStatus.STOPPED
    assert (await provider.exec(sandbox, "true")).error_type == "sandbox"
    await provider.close(sandbox)


asyncio.run(main())
print("checked")
