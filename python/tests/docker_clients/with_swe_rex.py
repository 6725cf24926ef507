"""SWE-ReX's Docker deployment."""

import asyncio
import sys

from common import DATA, FETCH, FOLDER, IMAGE, docker, python_volumes
from swerex.deployment.docker import DockerDeployment
from swerex.runtime.abstract import BashAction, Command, CreateBashSessionRequest, ReadFileRequest, UploadRequest


async def main():
    # With a name as long as this, the container's is longer than a workspace's may be.
    image = "localhost/sweb.eval.x86_64.example_1776_project-12345:latest"
    docker("tag", IMAGE, image)
    flags = [f"--volume={volume}" for volume in python_volumes()]
    flags.append(f"--env=PATH=/usr/bin:{sys.prefix}/bin")
    deployment = DockerDeployment(image=image, docker_args=flags, platform="linux/amd64", remove_images=True)
    await deployment.start()
    try:
        runtime = deployment.runtime
        await runtime.create_session(CreateBashSessionRequest(startup_timeout=60))

        async def run(command, **more):
            return await runtime.run_in_session(BashAction(command=command, timeout=60, check="silent", **more))

        await run("cd /usr; export KEPT=yes")
        assert (await run('echo "$KEPT in $PWD"')).output.strip() == "yes in /usr"
        assert (await run("(exit 7)")).exit_code == 7
        await run("python3", is_interactive_command=True, expect=[">>> "])
        assert "42" in (await run("6 * 7", is_interactive_command=True, expect=[">>> "])).output
        await run("quit()\n", is_interactive_quit=True)
        assert (await run(FETCH)).output.strip() == "hello"

        (FOLDER / "data").write_bytes(DATA)
        await runtime.upload(UploadRequest(source_path=str(FOLDER / "data"), target_path="/new/data"))
        assert (await runtime.execute(Command(command=["stat", "-c%s", "/new/data"]))).stdout == f"{len(DATA)}\n"
        await run("echo written > /new/text")
        assert (await runtime.read_file(ReadFileRequest(path="/new/text"))).content == "written\n"
        assert docker("ps", "--format={{.Names}}") == f"{deployment.container_name}\n"
    finally:
        await deployment.stop()
    assert docker("images", "--quiet", image) == ""


asyncio.run(main())
print("checked")
