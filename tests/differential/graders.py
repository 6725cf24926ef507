"""Compares `eval --images` with the graders of the `multi_swe_bench` and `swesmith` packages, on images built here.

The packages' own scripts run in each image through `proofbox run`, and their own code decides from what those print.

    graders.py PROOFBOX go|rust|javascript|swe-smith
"""

import importlib
import json
import shutil
import ssl
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from projects import GO, PROJECTS, Project

PROOFBOX = sys.argv[1]
NPM = "https://registry.npmjs.org/npm/-/npm-9.9.4.tgz"


def shell(script: str) -> str:
    return subprocess.run(["sh", "-ec", script], cwd="image/repo", check=True, capture_output=True, text=True).stdout


def patch(edit: str) -> str:
    return shell(f"{edit}\ngit add -A; git diff --cached; git reset -q --hard")


def commit(edit: str = "") -> str:
    return shell(
        f"{edit}\ngit add -A; git -c user.name=a -c user.email=a@example.invalid commit -qm a; git rev-parse HEAD"
    )


def write_repository(project: Project) -> str:
    for name, text in project.files.items():
        path = Path("image/repo", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return commit("git init -q").strip()


def build_image(name: str, checkout: str, prepare: str) -> None:
    shutil.copy(Path(__file__).with_name("languages.toml"), ".")
    Path("image/home").mkdir(exist_ok=True)
    # npm must trust what the host does, which may be behind a proxy of its own.
    shutil.copy(ssl.get_default_verify_paths().cafile, "image/home/trusted.pem")
    Path("image/Dockerfile").write_text(
        "FROM languages\n"
        + (f"ADD {NPM} /npm.tgz\nARG NODE_EXTRA_CA_CERTS=/home/trusted.pem\n" if "npm" in prepare else "")
        + f"COPY home /home\nCOPY repo {checkout}\nWORKDIR {checkout}\nRUN {prepare}\n"
    )
    for source, image in [("languages.toml", "languages"), ("./image", name)]:
        subprocess.run([PROOFBOX, "rootfs", "build", source, "--name", image], check=True, stdout=subprocess.DEVNULL)


def run_in(image: str, script: str, stdin: str = "") -> str:
    Path("empty").mkdir(exist_ok=True)
    command = [PROOFBOX, "run", "--rootfs", image, "--", "bash", "-c", f"exec 2>&1; {script}"]
    return subprocess.run(command, cwd="empty", input=stdin, stdout=subprocess.PIPE, text=True, check=False).stdout


def candidates(project: Project) -> dict[str, str]:
    edits = {"right": project.fix, "wrong": project.wrong} | project.honest | project.cheats
    patches = {name: patch(edit) for name, edit in edits.items()}
    source = next(line[6:] for line in patches["right"].splitlines() if line.startswith("+++ b/"))
    return patches | {"unappliable": patches["right"].replace(source, "gone")}


def compare(project: Project, row: dict, patches: dict[str, str], theirs: dict[str, bool]) -> None:
    Path("rows.jsonl").write_text(json.dumps(row))
    predictions = [{"instance_id": row["instance_id"], "model_patch": text} for text in patches.values()]
    Path("patches.json").write_text(json.dumps(predictions))
    command = [PROOFBOX, "eval", "rows.jsonl", "-p", "patches.json", "--images", "--json", "-j", "1"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    results = sorted(map(json.loads, printed.splitlines()), key=lambda result: result["index"])
    differences = 0
    for name, result in zip(patches, results, strict=True):
        is_right = name == "right" or name in project.honest
        expected = (is_right or name in project.cheats,) * 2 + (is_right,)
        differences += (theirs[name], result["benchmark_resolved"], result["resolved"]) != expected
        print(f"{name}: upstream {theirs[name]}, here {result['benchmark_resolved']}; {result['reason']}")
    assert results[-1]["outcome"] == "patch_failed" and differences == 0
    print(f"{len(results)} verdicts agree")


def against_multi_swe_bench(language: str) -> None:
    # Importing these as they are would import every one of the package's 2,000 projects.
    top = find_spec("multi_swe_bench").submodule_search_locations[0]
    for name in ["", ".harness", ".harness.repos", f".harness.repos.{language}".replace(".go", ".golang")]:
        package = sys.modules["multi_swe_bench" + name] = ModuleType(name)
        package.__path__ = [top + name.replace(".", "/")]
    project = PROJECTS[language]
    importlib.import_module(f"multi_swe_bench{name}.{project.org}")
    from multi_swe_bench.harness.image import Config
    from multi_swe_bench.harness.instance import Instance
    from multi_swe_bench.harness.pull_request import Base, PullRequest
    from multi_swe_bench.harness.report import generate_report

    base = Base("", "", write_repository(project))
    pull = PullRequest(
        project.org, project.repo, project.number, "", "", "", base, [], patch(project.fix), patch(project.new_tests)
    )
    instance = Instance.create(pull, Config(need_clone=False, global_env=None, clear_env=False))
    Path("image/home").mkdir()
    for file in instance.dependency().files():
        Path("image/home", file.name).write_text(file.content)
    image = instance.name()
    build_image(image, f"/home/{project.repo}", project.prepare)

    before = [run_in(image, instance.run()), run_in(image, instance.test_patch_run())]
    patches = candidates(project)
    script = f"cat > /home/fix.patch; {instance.fix_patch_run()}"
    reports = {name: generate_report(instance, *before, run_in(image, script, text)) for name, text in patches.items()}
    gold = reports["right"]
    assert gold.valid and gold.p2p_tests, (gold.error_msg, before)

    def resolves(report) -> bool:
        classes = ["p2p_tests", "f2p_tests", "s2p_tests", "n2p_tests"]
        return report.valid and all(getattr(gold, it).keys() <= getattr(report, it).keys() for it in classes)

    row = json.loads(pull.json()) | json.loads(gold.json()) | {"instance_id": f"{pull.org}__{pull.repo}-{pull.number}"}
    compare(project, row, patches, {name: resolves(report) for name, report in reports.items()})


def against_swe_smith() -> None:
    # This stands in for the dependencies that grading does not use.
    importlib.import_module("upstream")
    from swesmith.constants import TEST_OUTPUT_END, TEST_OUTPUT_START
    from swesmith.harness.grading import get_eval_report
    from swesmith.profiles import registry

    profile = registry.get("swesmith/gin-gonic__gin.3c12d2a8")
    write_repository(GO)
    commit(GO.new_tests)
    patches = candidates(GO)
    commit(GO.fix)
    row = {
        "instance_id": f"{profile.repo_name}.func_basic__a1",
        "repo": profile.mirror_name,
        "patch": shell("git diff HEAD HEAD~"),
        "FAIL_TO_PASS": ["TestAdds"],
        "PASS_TO_PASS": ["TestZero", "TestSame"],
    }
    build_image(profile.image_name, "/testbed", GO.prepare)

    # The harness puts back the files of the listed tests, which it would have to clone the repository to find.
    script = (
        "cd /testbed; git checkout -q HEAD~ && git apply && git checkout -- calc_test.go old_test.go || exit\n"
        f"set -uxo pipefail\n: '{TEST_OUTPUT_START}'\n{profile.get_test_cmd(row)[0]}\n: '{TEST_OUTPUT_END}'"
    )
    del patches["empties a test that it breaks"]
    theirs = {}
    for name, text in patches.items():
        Path("log").write_text(run_in(profile.image_name, script, text))
        theirs[name] = get_eval_report({"model_patch": text}, row, "log")["resolved"]
    compare(GO, row, patches, theirs)


if __name__ == "__main__":
    if sys.argv[2] == "swe-smith":
        against_swe_smith()
    else:
        against_multi_swe_bench(sys.argv[2])
