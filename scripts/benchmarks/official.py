"""The official commands outside proofbox, in bwrap: from scratch, with a warm ccache, and on a built tree."""

import re
import shlex
from pathlib import Path

from .cases import Instance, Patch
from .process import Cost, Failure, Finished, run
from .workspace import Workspace

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def bwrap(*mounts: str | Path, path: str = PATH) -> list[str | Path]:
    """`mounts` must begin with the root."""
    # Without --as-pid-1, bwrap does not wait for the sandbox's init, and the command's CPU time is lost.
    isolation = ["--unshare-all", "--as-pid-1", "--die-with-parent", "--uid", "0", "--gid", "0"]
    variables = {"PATH": path, "HOME": "/root", "LANG": "C.UTF-8", "TZ": "UTC"}
    environment = ["--clearenv", *(word for pair in variables.items() for word in ("--setenv", *pair))]
    private = ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/root"]
    return ["bwrap", *isolation, *environment, *mounts, *private]


def sandbox_on(root: Path, checkout: Path, ccache: Path | None) -> list[str | Path]:
    """Returns the command that runs another in `checkout`, with ccache if that is given a folder."""
    mounts: list[str | Path] = ["--ro-bind", root, "/", "--bind", checkout, "/testbed", "--chdir", "/testbed"]
    if ccache:
        cache: list[str | Path] = ["--bind", ccache, "/ccache", "--setenv", "CCACHE_DIR", "/ccache"]
        return bwrap(*mounts, *cache, path=f"/usr/lib/ccache:{PATH}")
    # Meson would find ccache by itself.
    return bwrap(*mounts, "--setenv", "CCACHE_DISABLE", "1")


def steps(*commands: str) -> str:
    return "".join(f"(\n{command}\n) || exit\n" for command in commands)


def apply(patch: str, *flags: str) -> str:
    return f"printf %s {shlex.quote(patch)} | git apply {' '.join(flags)}"


class Tree:
    """A pristine copy of an instance's sources. Making it is not timed."""

    def __init__(self, workspace: Workspace, instance: Instance, ccache: Path | None = None) -> None:
        self._instance = instance
        self._folder = workspace.new_folder("tree")
        self._applied: Patch | None = None
        run(["cp", "-aT", instance.checkout, self._folder])
        self._sandbox = sandbox_on(workspace.root_with_ccache if ccache else workspace.root, self._folder, ccache)
        # Refreshes git's index, which is fresh in the official images too.
        self.shell("git status")

    def shell(self, script: str, *, check: bool = True) -> Finished:
        # The last line keeps bash from replacing itself: as init, it has orphans to wait for.
        return run([*self._sandbox, "bash", "-o", "pipefail", "-c", f"{script}\nexit $?"], check=check)

    def build_base(self) -> None:
        """With the test patch and no fix, which is what proofbox prepares. Tests fail."""
        finished = self.shell(self._official(), check=False)
        if not (self._folder / self._instance.case.program).exists():
            raise Failure(f"the base was not built:\n{finished.stderr[-1500:]}")

    def grade(self) -> Cost:
        patch = self._instance.unseen()
        return self._checked(patch, steps(apply(patch.text)) + self._official())

    def regrade(self) -> Cost:
        """After `grade`: another patch to the same files, then only make and the tests."""
        instance, patch = self._instance, self._instance.unseen()
        assert self._applied
        self.shell(steps(apply(self._applied.text, "--reverse"), apply(patch.text)))
        if instance.script:
            # A row's script takes its test patch out again.
            self.shell(f"{apply(instance.test_patch, '--reverse', '--check')} || {apply(instance.test_patch)}")
        makes = [command for command in instance.build if re.search(r"\bmake\b(?! clean)", command)]
        return self._checked(patch, steps(*makes, instance.test))

    def _official(self) -> str:
        instance = self._instance
        if instance.script:
            return steps(f"bash -c {shlex.quote(instance.script)}")
        return steps(apply(instance.test_patch), *instance.build, instance.test)

    def _checked(self, patch: Patch, script: str) -> Cost:
        finished = self.shell(script)
        self._applied = patch
        program = self._folder / self._instance.case.program
        if not program.exists() or patch.mark.encode() not in program.read_bytes():
            raise Failure(f"the patch did not reach {self._instance.case.program}:\n{finished.stderr[-1500:]}")
        log = finished.stdout
        wrong = [name for name in self._instance.must_pass if f"[ok]: {name}" not in log and f"PASS: {name}" not in log]
        wrong += re.findall(r"^(?:\[err\]|\[exception\]|FAIL): .*", log, flags=re.MULTILINE)
        if wrong:
            raise Failure(f"tests did not pass: {wrong}\n{log[-1500:]}")
        return finished.cost


def with_warm_ccache(workspace: Workspace, instance: Instance) -> Cost:
    cache = workspace.new_folder("cache")
    Tree(workspace, instance, cache).build_base()
    tree = Tree(workspace, instance, cache)
    tree.shell("ccache --zero-stats")
    cost = tree.grade()
    counts = {
        name: int(count) for name, count in map(str.split, tree.shell("ccache --print-stats").stdout.splitlines())
    }
    hits, misses = counts["direct_cache_hit"] + counts["preprocessed_cache_hit"], counts["cache_miss"]
    if hits <= misses:
        raise Failure(f"ccache was not warm: {hits} hits, {misses} misses")
    return cost
