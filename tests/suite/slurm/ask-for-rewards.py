"""Stands in for a trainer: starts the example's resource server as NeMo Gym does, and has it verify answers.json."""

import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

from omegaconf import OmegaConf

PORT = 8123


def post(route, body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{PORT}/{route}", json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)


def verify(instance_id, text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    response = {
        "id": "response",
        "object": "response",
        "created_at": 0,
        "model": "scripted",
        "output": [{"id": "message", "type": "message", "role": "assistant", "content": content}],
        "parallel_tool_calls": False,
        "tool_choice": "none",
        "tools": [],
    }
    result = post(
        "verify", {"instance_id": instance_id, "responses_create_params": {"input": []}, "response": response}
    )
    return [result["reward"], result["outcome"], result["mask_sample"]]


def wait_for(server):
    while server.poll() is None:
        try:
            return post("seed_session", {})
        except urllib.error.URLError:
            time.sleep(0.2)
    sys.exit("the resource server has ended")


example = Path(sys.argv[1])
configuration = OmegaConf.to_container(OmegaConf.load(example / "reward.yaml"), resolve=True)
configuration["proofbox_reward"]["resources_servers"]["proofbox_reward"] |= {"host": "127.0.0.1", "port": PORT}
configuration |= {"head_server": {"host": "127.0.0.1", "port": PORT + 1}, "dry_run": False}
variables = {"NEMO_GYM_CONFIG_DICT": json.dumps(configuration), "NEMO_GYM_CONFIG_PATH": "proofbox_reward"}
with subprocess.Popen([sys.executable, example / "app.py"], env={**os.environ, **variables}) as server:
    try:
        wait_for(server)
        rewards = [verify(*answer) for answer in json.loads(Path("answers.json").read_text())]
        Path("rewards.json").write_text(json.dumps(rewards))
    finally:
        server.terminate()
