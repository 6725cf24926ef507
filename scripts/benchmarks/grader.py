"""Grading with `proofbox eval`, and checking that it did the work that is being timed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from .cases import Instance
from .process import Cost, Failure, run
from .workspace import ROOTFS, Proofbox

# A run of the fix, or of the base for the strict rules, would be a second whole build, and would flatter every ratio.
ONE_COLD_BUILD = ("--cold", "--no-reference", "--no-strict")


@dataclass(frozen=True)
class Graded:
    cost: Cost
    records: list[Any]

    def recorded(self, step: str) -> float:
        return float(sum(record["seconds"][step] for record in self.records))


@dataclass(frozen=True)
class Grader:
    proofbox: Proofbox
    instance: Instance

    def grade(self, patches: Sequence[str], *flags: str, outcome: str = "resolved", stored: bool = False) -> Graded:
        """One whole invocation. Every patch must end in `outcome`, from a stored result or not as `stored` says."""
        instance = self.instance
        folder = Path(mkdtemp(prefix="eval.", dir=self.proofbox.folder))
        predictions = folder / "predictions.jsonl"
        common = {"instance_id": instance.id, "model_name_or_path": "bench"}
        predictions.write_text("".join(json.dumps(common | {"model_patch": patch}) + "\n" for patch in patches))
        options: list[str | Path] = ["-p", predictions, "--repos", instance.repos, "--out", folder, "--json", *flags]
        # The peers' compiler, in place of the one that the recipe would choose.
        options += ["--rootfs", ROOTFS]
        if instance.recipe:
            options += ["--recipe", instance.recipe]
        finished = run(self.proofbox.command("eval", instance.dataset, *options))
        records = [json.loads(line) for line in finished.stdout.split("\n") if line]
        if len(records) != len(patches):
            raise Failure(f"{instance.id}: {len(records)} records for {len(patches)} patches")
        for record in records:
            if record["outcome"] != outcome:
                raise Failure(f"{instance.id}: {record['outcome']} instead of {outcome}: {record['reason']}")
            if record["reused"]["result"] != stored:
                raise Failure(f"{instance.id}: a stored result was {'not ' if stored else ''}used")
        # A process that is still running when its sandbox ends drops out of getrusage, and the record counts it.
        cpu = max(finished.cost.cpu, Graded(finished.cost, records).recorded("cpu"))
        return Graded(replace(finished.cost, cpu=cpu), records)

    def unseen(self, *flags: str, count: int = 1, file: str | None = None) -> Graded:
        return self.grade([self.instance.unseen(file).text for _ in range(count)], *flags)

    def misfits(self, *flags: str, count: int = 1) -> Graded:
        return self.grade([self.instance.misfit() for _ in range(count)], *flags, outcome="patch_failed")

    def take_sources(self) -> None:
        """Stores and unpacks the sources and the root filesystem, and builds nothing."""
        self.misfits("--cold", "--no-reference")
