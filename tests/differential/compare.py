"""Compares proofbox's statuses, verdicts and report files with those of the `swebench` package on the path."""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import cases
import departures
import upstream
from cases import V5_COLUMNS, Case
from upstream import IS_V5, MODEL, RUN, Graded, Json


class Comparison:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.departures: Counter[str] = Counter()
        self.outcomes: Counter[str] = Counter()
        self.differences: list[str] = []

    def expected(self, case: Case) -> Graded:
        """Upstream's results, moved by each departure in turn. Those that changed something are counted."""
        log, graded = case.log, upstream.grade(case.row, case.log, self.scratch)
        for name, change in departures.of_the_log(case).items():
            if log is not None and (changed := change(log)) != log:
                log, before = changed, graded
                graded = upstream.grade(case.row, log, self.scratch)
                self.departures[name] += graded != before
        for name, correct in departures.OF_THE_REPORT.items():
            before = copy.deepcopy(graded)
            correct(case, graded)
            self.departures[name] += graded != before
        return graded

    def check(self, what: str, ours: object, theirs: object, log: bytes | None = None) -> None:
        # As text, so that the order of keys counts.
        if json.dumps(ours) != json.dumps(theirs):
            self.differences.append(f"{what}\n  ours:   {ours}\n  theirs: {theirs}\n  log: {(log or b'')[-1500:]!r}")

    def compare(self, rows: list[Json], submitted: list[Case], out: Path, records: list[Json]) -> None:
        by_id = {record["instance_id"]: record for record in records}
        for case in submitted:
            key, theirs = case.row["instance_id"], self.expected(case)
            record, path = by_id[key], upstream.folder(out, key) / "report.json"
            upstream.save(self.scratch, key, theirs.report, departures.evidence(case))
            self.outcomes[record["outcome"]] += 1
            ours = json.loads(path.read_text()) if path.exists() else None
            self.check(f"{key}: report.json", ours, theirs.report and {key: theirs.report}, case.log)
            self.check(f"{key}: verdict", bool(record["resolved"]), bool(theirs.report and theirs.report["resolved"]))
            if theirs.report:
                seen = {
                    name: status for name, status in record["tests"].items() if status not in ("missing", "not_run")
                }
                self.check(f"{key}: statuses", sorted(seen.items()), sorted(theirs.statuses.items()), case.log)
        patches = {case.row["instance_id"]: case.patch for case in submitted}
        final = upstream.final_report(rows, patches, self.scratch)
        ours = json.loads((out / f"{MODEL.replace('/', '__')}.{RUN}.json").read_text())
        departures.check_docker_keys(ours)
        self.check("the final report's keys", list(ours), list(final))
        for key in final:
            self.check(f"the final report's {key}", ours.get(key), final[key])


def regrade(proofbox: Path, submitted: list[Case], out: Path) -> tuple[list[Json], list[Json]]:
    """Lays the logs out as upstream does, each as an instance of its own. Returns the rows and our records."""
    for at, case in enumerate(submitted):
        row = {key: value for key, value in case.row.items() if IS_V5 or key not in V5_COLUMNS}
        case.row = row | {"instance_id": f"{row['repo'].replace('/', '__')}.{at}-{row['version']}"}
        folder = upstream.folder(out, case.row["instance_id"])
        folder.mkdir(parents=True)
        (folder / "patch.diff").write_text(case.patch)
        if case.log is not None:
            (folder / "test_output.txt").write_bytes(case.log)
    rows = [case.row for case in submitted] + [submitted[0].row | {"instance_id": "never__submitted-1"}]
    (out / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    command = [str(proofbox), "report", str(out), "--regrade", "--no-strict", "--json"]
    command += ["--dataset", str(out / "rows.jsonl")]
    ran = subprocess.run([*command, "--run-id", RUN], capture_output=True, check=False)
    if ran.returncode != 0:
        sys.exit(f"proofbox exited with {ran.returncode}: {ran.stderr.decode()[-2000:]}")
    return rows, [json.loads(line) for line in ran.stdout.splitlines()]


def written(out: Path, rows: list[Json], records: list[Json]) -> list[Case]:
    """What `eval` left in `out`, for a project that prints as jq does."""
    submitted = []
    for row in rows:
        folder = upstream.folder(out, row["instance_id"])
        row |= {key: cases.made_up_row("jqlang/jq", [])[key] for key in ("repo", "version", *V5_COLUMNS)}
        row["PASS_TO_PASS"] = json.loads(row["PASS_TO_PASS"])
        for record in (record for record in records if record["instance_id"] == row["instance_id"]):
            ran = record["outcome"] not in ("patch_failed", "empty_patch")
            log = (folder / "test_output.txt").read_bytes() if ran else None
            if log and record["outcome"] == "build_failed":
                log = departures.with_empty_test_step(log)
            submitted.append(Case(row, log, (folder / "patch.diff").read_text()))
    return submitted


def lines_of(path: Path | None) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("proofbox", type=Path)
    parser.add_argument("--rows", type=Path, help="SWE-bench 5 rows, as JSON lines")
    parser.add_argument("--seed", type=int, default=0)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--generate", type=int, metavar="N", help="make up N logs of C, N/2 of Python, 3 for each row")
    source.add_argument("--runners", type=Path, metavar="DIR", help="run the pytest, Django and SymPy that DIR holds")
    source.add_argument("--logs", type=Path, metavar="DIR", help="take every test_output.txt below DIR")
    source.add_argument("--records", type=Path, help="what `eval --json` printed, in the folder that it wrote to")
    flags = parser.parse_args()
    rows = lines_of(flags.rows)
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(Path(scratch))
        if flags.records:
            records, top = lines_of(flags.records), flags.records.parent
            comparison.compare(rows, written(top, rows, records), top, records)
        else:
            if flags.runners:
                made = cases.real(flags.runners)
            elif flags.logs:
                made = cases.found(flags.logs, rows)
            else:
                made = cases.generated(flags.seed, flags.generate, rows)
            submitted = list(made) or sys.exit("no log of a known project was found")
            rows, records = regrade(flags.proofbox, submitted, Path(out))
            comparison.compare(rows, submitted, Path(out), records)
    unseen = departures.in_force() - set(+comparison.departures) if flags.generate else set()
    problems = comparison.differences + [f"no log showed that {name}" for name in unseen]
    print(json.dumps({"outcomes": comparison.outcomes, "departures": +comparison.departures}, indent=2))
    if problems:
        sys.exit("\n".join([*(problem[:4000] for problem in problems[:10]), f"{len(problems)} differences"]))


if __name__ == "__main__":
    main()
