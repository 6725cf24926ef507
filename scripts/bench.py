#!/usr/bin/env python3
"""Measure what docs/performance.md reports, each figure beside its peer from the same run.

usage: bench.py PROOFBOX [DATASET REPOS INSTANCE_ID]

Run it as an ordinary user on an idle machine. bwrap and QEMU are used where they are installed. With a dataset, it
also grades a patch that was never seen before, with reuse and with --cold.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

MEGABYTE = 1 << 20
HOG_LIMIT = 256 * MEGABYTE
# Bounded by itself at four times the limit, whatever the watchdog does.
HOG = "head -c 1G /dev/zero | tail -c 1G | sleep 5"


def run(argv: list[str], check: bool = True) -> str:
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=check).stdout


def median_seconds(argv: list[str], runs: int) -> float:
    run(argv)
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        run(argv)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def row(what: str, ours: str, peer: str = "", ratio: str = "") -> None:
    print(f"| {what} | {ours} | {peer} | {ratio} |", flush=True)


def start_up(proofbox: str) -> None:
    row("`rootfs build`, already built", f"{median_seconds([proofbox, 'rootfs', 'build'], 30) * 1000:.1f} ms")
    bwrap = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"]
    peer = median_seconds(bwrap, 50) if shutil.which("bwrap") else None
    ways = [([], 50), (["--no-overlay"], 5)]
    if shutil.which("qemu-system-x86_64"):
        ways.append((["--backend", "vm"], 5))
    for flags, runs in ways:
        seconds = median_seconds([proofbox, "run", "--no-checkout", *flags, "--", "true"], runs)
        against = (f"`bwrap --unshare-all`: {peer * 1000:.1f} ms", f"{seconds / peer:.1f}") if peer else ("", "")
        row(f"`{' '.join(['run', *flags])} -- true`", f"{seconds * 1000:.1f} ms", *against)


def overshoot(proofbox: str, folder: Path) -> None:
    result = folder / "result.json"
    hogs = [("memory", HOG), ("disk", "head -c 1G /dev/zero > /tmp/hog; sleep 5")]
    for limit, hog in hogs:
        peaks = []
        for _ in range(10):
            flags = ["--no-checkout", "--no-cgroup", f"--{limit}", str(HOG_LIMIT), "--result", str(result)]
            run([proofbox, "run", *flags, "--", "sh", "-c", hog], check=False)
            record = json.loads(result.read_text())
            if record["limit"] != limit:
                sys.exit(f"the {limit} hog was not stopped by its limit: {record}")
            peaks.append(record["peak"][limit])
        figures = f"median {statistics.median(peaks) / MEGABYTE:.0f}M, worst {max(peaks) / MEGABYTE:.0f}M"
        row(f"{limit} in use when the watchdog strikes", figures, "the limit: 256M", f"{max(peaks) / HOG_LIMIT:.2f}")


def unseen(gold: str) -> str:
    """The gold patch with a new comment on its first added line, so that no stored result fits."""
    lines = gold.split("\n")
    added = next(i for i, line in enumerate(lines) if line.startswith("+ ") and line.endswith((";", "{")))
    lines[added] += f" /* {uuid.uuid4()} */"
    return "\n".join(lines)


def reuse(proofbox: str, folder: Path, dataset: str, repos: str, instance: str) -> None:
    rows = (json.loads(line) for line in Path(dataset).read_text().split("\n") if line.strip())
    gold = next(r.get("patch") or r["fix_patch"] for r in rows if r["instance_id"] == instance)

    def grade(*flags: str) -> tuple[float, Any]:
        predictions = folder / "predictions.jsonl"
        prediction = {"instance_id": instance, "model_name_or_path": "bench", "model_patch": unseen(gold)}
        predictions.write_text(json.dumps(prediction))
        began = time.perf_counter()
        options = ["-p", str(predictions), "--repos", repos, "--out", str(folder), "--json", *flags]
        record = json.loads(run([proofbox, "eval", dataset, *options]))
        if not record["resolved"] or record["reused"]["result"]:
            sys.exit(f"not a fresh, resolved grading: {record['reason']}")
        return time.perf_counter() - began, record

    grade()
    (warm, warm_record), (cold, cold_record) = grade(), grade("--cold")
    row(f"a new patch for {instance}, wall", f"{warm:.1f} s", f"`--cold`: {cold:.1f} s", f"{warm / cold:.2f}")
    warm, cold = warm_record["seconds"]["cpu"], cold_record["seconds"]["cpu"]
    row("the same, CPU", f"{warm:.1f} s", f"`--cold`: {cold:.1f} s", f"{warm / cold:.2f}")


def main() -> None:
    if len(sys.argv) not in (2, 5):
        sys.exit(__doc__)
    proofbox = sys.argv[1]
    row("what", "proofbox", "peer", "ratio")
    row("---", "---", "---", "---")
    with tempfile.TemporaryDirectory() as folder:
        start_up(proofbox)
        overshoot(proofbox, Path(folder))
        if len(sys.argv) == 5:
            reuse(proofbox, Path(folder), sys.argv[2], sys.argv[3], sys.argv[4])


if __name__ == "__main__":
    main()
