"""A NeMo Gym resource server whose reward is the verdict of `proofbox serve`.

Each task has an `instance_id`, and the model ends its answer with a patch in a `diff` code block.
"""

import asyncio
import json
import re

import aiohttp
from nemo_gym.base_resources_server import (
    BaseResourcesServerConfig,
    BaseVerifyRequest,
    BaseVerifyResponse,
    SimpleResourcesServer,
)

PATCH = re.compile(r"^```diff\r?\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Config(BaseResourcesServerConfig):
    # Where `proofbox serve` listens.
    socket: str


class VerifyRequest(BaseVerifyRequest):
    instance_id: str


class VerifyResponse(BaseVerifyResponse):
    instance_id: str
    outcome: str


class Server(SimpleResourcesServer):
    ray_enabled = False
    config: Config

    async def verify(self, body: VerifyRequest) -> VerifyResponse:
        patches = PATCH.findall(body.response.output_text)
        result = await self.score(body.instance_id, patches[-1] if patches else "")
        # A fault of the host is masked. A patch that hangs or is too large is the policy's own failure.
        is_fault = result["resolved"] is None and result.get("error") != "too_large"
        return VerifyResponse(
            **body.model_dump(),
            outcome=result["outcome"],
            reward=1.0 if result["resolved"] else 0.0,
            mask_sample=is_fault,
            failure_kind="verifier_error" if is_fault else None,
            failure_reason=result["reason"] if is_fault else None,
        )

    async def score(self, instance_id: str, patch: str) -> dict:
        candidate = {"instance_id": instance_id, "model_patch": patch}
        connector = aiohttp.UnixConnector(self.config.socket)
        # proofbox has time limits of its own, and a candidate may wait in its queue.
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as session:
            while True:
                async with session.post("http://localhost/score", json=candidate) as answer:
                    if answer.status != 429:
                        answer.raise_for_status()
                        return json.loads(await answer.read())
                await asyncio.sleep(float(answer.headers["Retry-After"]))


if __name__ == "__main__":
    Server.run_webserver()
