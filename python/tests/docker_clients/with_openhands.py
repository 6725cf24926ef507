"""OpenHands' Docker workspace, with its real agent server in the container."""

import json
import os
import sys

from common import DATA, FETCH, FOLDER, IMAGE, docker, python_volumes
from openhands.workspace import DockerWorkspace

DOCKERFILE = f"""FROM {IMAGE}
ENV OH_TELEMETRY_CONSENT=denied DO_NOT_TRACK=1 LITELLM_LOCAL_MODEL_COST_MAP=True
ENV OH_ENABLE_VSCODE=0 OH_PRELOAD_TOOLS=0
WORKDIR /workspace
ENTRYPOINT {json.dumps([sys.executable, "-m", "openhands.agent_server"])}
"""

image = "localhost/agent-server:test"
docker("build", "--quiet", "--tag", image, "-", text_input=DOCKERFILE)
os.environ["SESSION_API_KEY"] = "only-for-this-test"
workspace = DockerWorkspace(server_image=image, volumes=python_volumes(), cleanup_image=True, health_check_timeout=600)
with workspace:
    ran = workspace.execute_command("pwd; exit 7", cwd="/usr")
    assert (ran.stdout, ran.exit_code) == ("/usr\n", 7), ran
    assert workspace.execute_command(FETCH).stdout.strip() == "hello"

    (FOLDER / "data").write_bytes(DATA)
    assert workspace.file_upload(FOLDER / "data", "/workspace/data").success
    workspace.pause()
    assert docker("ps", "--format={{.State}}") == "paused\n"
    workspace.resume()
    assert workspace.file_download("/workspace/data", FOLDER / "copy").success
    assert (FOLDER / "copy").read_bytes() == DATA
assert docker("images", "--quiet", image) == ""
print("checked")
