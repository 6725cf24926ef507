"""Harbor's environment: `harbor run --env proofbox.harbor:Environment`.

Each trial gets a workspace, which ends with Harbor's process however that ends.
"""

from __future__ import annotations

import asyncio
import codecs
import ipaddress
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal

from harbor.environments.base import BaseEnvironment, ExecResult, OutputCallback, OutputStream, SandboxBuildFailedError
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    DOCKERFILE_NAME,
    should_use_prebuilt_docker_image,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.config import ResourceMode
from harbor.models.trial.paths import EnvironmentPaths
from pydantic import Field

from . import AsyncWorkspace, BadInput, ProofboxError
from ._compose import Service, read_service
from ._converted_task import SETTINGS, ConvertedTask, write_verdict
from ._frameworks import NEVER_IDLE, rootfs_of_image, user_name

# Harbor gives this to a task's entry point as its arguments.
_KEEP_ALIVE = ["sh", "-c", "sleep infinity"]
_TESTS = str(EnvironmentPaths().tests_dir)
# A converted task's patch is kept under this name among the trial's artifacts.
_PATCH = "model.patch"


class Options(EnvironmentOptions):
    """What `--ek` may set."""

    host_proc: bool = Field(False, description="Inside a container that masks /proc, show that container's processes.")
    host_ports: list[int] = Field([], description="Ports of the host's loopback that every trial may reach.")
    repos: str = Field("", description="For converted tasks: a folder of clones, instead of the one that they name.")
    grading_net: Literal["none", "outbound", "host"] = Field(
        "none", description="For converted tasks: the network that their tests see."
    )


class Environment(BaseEnvironment):
    options_model = Options
    options: Options

    _workspace: AsyncWorkspace | None = None
    _converted: ConvertedTask | None = None
    _has_network = False
    _service: Service

    @staticmethod
    def type() -> str:
        return "proofbox"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            mounted=True,
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
            dynamic_network_policy=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True)

    def _validate_definition(self) -> None:
        folder = self.environment_dir
        compose_file = folder / COMPOSE_FILE_NAME
        self._service = read_service(compose_file) if compose_file.exists() else Service()
        for mount in self._host_mounts:
            if mount["type"] != "bind":
                raise ValueError(f"proofbox cannot mount the {mount['type']} {mount['source']}; bind a folder instead")
        if self._image or (folder / DOCKERFILE_NAME).exists():
            return
        if not (folder / SETTINGS).exists():
            raise FileNotFoundError(f"{folder}: has no {DOCKERFILE_NAME}; add one, or set docker_image in task.toml")
        overrides = {"repos": self.options.repos} if self.options.repos else {}
        self._converted = ConvertedTask(folder, {**overrides, "host_proc": self.options.host_proc})

    @property
    def _image(self) -> str | None:
        image: str | None = self.task_env_config.docker_image
        return self._service.image or image

    @property
    def _is_for_the_agent(self) -> bool:
        """Harbor names a trial's environments `<trial>__env` and `<trial>__verifier__<key>`."""
        return bool(self.session_id.endswith("__env"))

    @property
    def _running(self) -> AsyncWorkspace:
        if self._workspace is None:
            raise ProofboxError(f"the environment {self.session_id} is not started")
        return self._workspace

    async def start(self, force_build: bool) -> None:
        policies = [self.network_policy, *self._phase_network_policies]
        self._has_network = any(self._allowed_by(policy) for policy in policies)
        flags = {
            "net": "outbound" if self._has_network else "none",
            "allow": self._allowed_by(self.network_policy),
            "workdir": self.task_env_config.workdir or self._service.working_dir,
            "env": {**self._service.environment, **self._startup_env()},
            "labels": {"harbor.session": self.session_id},
            "expire": NEVER_IDLE,
            "host_proc": self.options.host_proc,
            **self._source_flags(force_build),
            **self._limit_flags(),
            **self._mount_flags(),
        }
        try:
            self._workspace = await AsyncWorkspace.start(**flags)
        except ProofboxError as error:
            # Harbor would charge an error of any unknown type to the agent.
            raise SandboxBuildFailedError(str(error)) from error
        if self._has_network and not flags["allow"]:
            # Only a later phase has a network, and no `--allow` means every host. Nothing has run yet.
            await self._workspace.set_allowed([])
        await self._start_entrypoint()
        await self._upload_environment_dir_after_start()
        await self.ensure_dirs(self._mount_targets(writable_only=True))

    def _source_flags(self, force_build: bool) -> dict[str, Any]:
        if self._converted:
            return {"dataset": self._converted.row, **self._converted.flags}
        folder = self.environment_dir
        if self._image and should_use_prebuilt_docker_image(folder, docker_image=self._image, force_build=force_build):
            return {"rootfs": rootfs_of_image(self._image)}
        return {"rootfs": folder.resolve()}

    def _limit_flags(self) -> dict[str, Any]:
        cpus = self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT)
        memory = self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT)
        disk = self._effective_storage_mb
        return {
            "cpus": int(cpus) if cpus else None,
            "memory": f"{memory}M" if memory else None,
            "disk": f"{disk}M" if disk else None,
        }

    def _mount_flags(self) -> dict[str, list[str]]:
        flags: dict[str, list[str]] = {"bind": [], "ro_bind": []}
        for mount in self._host_mounts:
            source = Path(mount["source"]).expanduser()
            if not source.exists() and mount.get("bind", {}).get("create_host_path", True):
                source.mkdir(parents=True, exist_ok=True)
            flags["ro_bind" if mount.get("read_only") else "bind"].append(f"{source}:{mount['target']}")
        return flags

    def _allowed_by(self, policy: NetworkPolicy) -> list[str]:
        """Returns the policy as entries of `--allow`. Harbor's own entries take in every port."""
        if policy.network_mode == NetworkMode.PUBLIC:
            hosts = ["*"]
        else:
            # To a task, the loopback is its sandbox's own. To `--allow` it is the host's, which no task may ask for.
            hosts = [host for host in policy.allowed_hosts if not _is_loopback(host)]
        return [f"{host}:*" for host in hosts] + [f"localhost:{port}" for port in self.options.host_ports]

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        allowed = self._allowed_by(network_policy)
        if allowed or self._has_network:
            await self._running.set_allowed(allowed)

    async def _start_entrypoint(self) -> None:
        """Starts the task's own services, in the way that Harbor's Compose file would."""
        if self._converted:
            return
        entrypoint = self._service.entrypoint
        if entrypoint is None:
            entrypoint = (await self._running.info())["entrypoint"]
        command = self._service.command
        if entrypoint or command:
            await self._running.session([*entrypoint, *(_KEEP_ALIVE if command is None else command)], terminal=False)

    async def stop(self, delete: bool) -> None:
        workspace = self._workspace
        if workspace is None:
            return
        self._workspace = None
        try:
            if self._converted and self._is_for_the_agent:
                await self._save_patch(workspace)
        finally:
            await workspace.stop()

    async def _save_patch(self, workspace: AsyncWorkspace) -> None:
        path = self.trial_paths.artifacts_dir / _PATCH
        path.unlink(missing_ok=True)
        try:
            patch = await workspace.diff()
        except ProofboxError as error:
            if not await workspace.is_running():
                raise
            # An agent that breaks its workspace must fail, and not be excused as a fault of ours.
            self.logger.warning(f"The agent's changes cannot be read, so its patch is empty: {error}")
            patch = ""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(patch.encode())

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        async with _streaming_to(self._output_callback()) as on_output:
            ran = await self._running.exec(
                ["bash", "-c", command],
                cwd=cwd,
                env=self._merge_env(env),
                timeout=timeout_sec or None,
                user=user_name(self._resolve_user(user)),
                on_output=on_output,
            )
        if ran.outcome == "timeout":
            # Harbor's Docker environment raises the same.
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        if ran.outcome == "infra_error":
            raise ProofboxError(ran.record["reason"])
        return ExecResult(
            stdout=ran.stdout.decode(errors="replace") or None,
            stderr=ran.stderr.decode(errors="replace") or None,
            return_code=ran.exit_status,
        )

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._running.upload(source_path, target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        if self._converted and target_dir == _TESTS:
            await self._upload_verdict(self._converted, Path(source_dir))
        else:
            await self._running.upload(f"{source_dir}/.", target_dir)

    async def _upload_verdict(self, task: ConvertedTask, tests: Path) -> None:
        """Grades the agent's patch, and uploads the verdict in place of the hidden tests.

        Harbor uploads the tests under the verifier's time limit, just before it runs `test.sh`.
        """
        if self._is_for_the_agent:
            raise BadInput('a converted task needs environment_mode = "separate"; put that back in its task.toml')
        patch = (self.trial_paths.artifacts_dir / _PATCH).read_bytes().decode()
        result = await task.grade(patch, net=self.options.grading_net)
        with tempfile.TemporaryDirectory(prefix="proofbox-") as name:
            folder = Path(name)
            (folder / "test.sh").write_bytes((tests / "test.sh").read_bytes())
            write_verdict(folder / "verdict", result)
            await self._running.upload(f"{folder}/.", _TESTS)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self._running.download(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self._running.download(f"{source_dir}/.", target_dir)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.split(".")[-1] == "localhost"


@asynccontextmanager
async def _streaming_to(callback: OutputCallback | None) -> AsyncIterator[Callable[[OutputStream, bytes], None] | None]:
    """Yields a function that takes a command's output, and passes it on in order to Harbor's asynchronous callback."""
    if callback is None:
        yield None
        return
    chunks: asyncio.Queue[tuple[OutputStream, bytes] | None] = asyncio.Queue()
    decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in ("stdout", "stderr")}

    async def pass_on() -> None:
        while chunk := await chunks.get():
            stream, data = chunk
            if text := decoders[stream].decode(data):
                await callback(text, stream)

    passing = asyncio.create_task(pass_on())
    try:
        yield lambda stream, data: chunks.put_nowait((stream, data))
        chunks.put_nowait(None)
        await passing
    finally:
        passing.cancel()
