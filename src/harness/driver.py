"""Calls a benchmark's own code. It runs in a sandbox that has the wheels of packages.toml and no network.

Standard input is one line of JSON, the request, and then a log. Standard output is the answer, in JSON.
"""

import contextlib
import enum
import importlib
import inspect
import io
import json
import os
import re
import sys
import types
import zipfile
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Request = dict[str, Any]
Parser = Callable[[str], Any]

WHEELS = "/downloads"
MAY_REPORT_A_FAILURE = re.compile("fail|err|not ok|[\u00d7\u2715-\u2718]", re.IGNORECASE)


def use_wheel(name: str, *packages: str) -> str:
    """Makes a wheel importable. The `__init__.py` of each of `packages` is skipped, since it imports a whole harness."""
    wheel = f"{WHEELS}/{name}.whl"
    if wheel not in sys.path:
        sys.path.append(wheel)
    for package in packages:
        stand_in(package, __path__=[f"{wheel}/{package.replace('.', '/')}"])
    return wheel


def stand_in(name: str, **members: Any) -> None:
    """Provides a module that the code imports, and does not need for reading logs."""
    module = sys.modules.setdefault(name, types.ModuleType(name))
    vars(module).update(members)


def modules_that_match(wheel: str, folder: str, pattern: str, likely: str = "") -> Iterable[str]:
    """Yields the modules in `folder` whose text matches. Those with `likely` in their path are searched first."""
    with zipfile.ZipFile(wheel) as archive:
        files = [file for file in archive.namelist() if file.startswith(folder) and file.endswith(".py")]
        for file in sorted(files, key=lambda file: likely not in file.lower()):
            if re.search(pattern, archive.read(file).decode()):
                yield file.removesuffix(".py").replace("/", ".")


def from_swebench(function: Request) -> Parser:
    use_wheel("swebench-5", "swebench.harness")
    registry = importlib.import_module("swebench.harness.log_parsers").PARSER_REGISTRY
    if function["name"] not in registry:
        sys.exit(f"the swebench package has no {function['name']}")
    return lambda log: registry[function["name"]](log, types.SimpleNamespace(**function))


def from_multi_swe_bench(function: Request) -> Parser:
    stand_in("dataclasses_json", dataclass_json=lambda cls: cls, config=lambda **_: {})
    wheel = use_wheel("multi-swe-bench", "multi_swe_bench", "multi_swe_bench.harness")
    org = function["org"]
    tagged = "_".join(filter(None, [function["repo"], function["tag"].replace(".", "_")]))
    key = function["number_interval"] or tagged
    registration = rf'(?i)Instance\.register\(\s*"{re.escape(org)}",\s*"{re.escape(key)}"'
    likely = f"/{org.lower().replace('-', '_')}/"
    module = next(iter(modules_that_match(wheel, "multi_swe_bench/harness/repos/", registration, likely)), None)
    if module is None:
        sys.exit(f"the multi-swe-bench package has no class for {org}/{key}")
    parts = module.split(".")
    use_wheel("multi-swe-bench", *(".".join(parts[:length]) for length in range(1, len(parts))))
    importlib.import_module(module)

    # The package raises an error if a test has two statuses. That is the patch's doing, and no crash of the parser.
    importlib.import_module("multi_swe_bench.harness.test_result").TestResult.__post_init__ = lambda self: None
    classes = importlib.import_module("multi_swe_bench.harness.instance").Instance._registry
    found = next(cls for name, cls in classes.items() if name.lower() == f"{org}/{key}".lower())
    parser: Parser = found(types.SimpleNamespace(**function), None).parse_log
    return parser


def swesmith_profile(repo: str) -> Any:
    for name in ["docker", "docker.models", "ghapi"]:
        stand_in(name)
    stand_in("docker.models.containers", Container=object)
    stand_in("ghapi.all", GhApi=object)
    stand_in("dotenv", load_dotenv=lambda: None)
    use_wheel("swebench-4", "swebench", "swebench.harness")
    wheel = use_wheel("swesmith", "swesmith.profiles")
    # A repository's name ends with the start of its commit.
    for module in modules_that_match(wheel, "swesmith/profiles/", re.escape(repo.rpartition(".")[2])):
        importlib.import_module(module)
    registry = importlib.import_module("swesmith.profiles.base").registry
    if repo not in registry:
        sys.exit(f"the swesmith package has no profile for {repo}")
    return registry.get(repo)


def from_source(function: Request, text: str, origin: str) -> Parser:
    # SWE-rebench's file of parsers takes this one name from its repository.
    statuses = {word: word for word in ["FAILED", "PASSED", "SKIPPED", "ERROR"]}
    for name in ["lib", "lib.agent"]:
        stand_in(name)
    stand_in("lib.agent.swe_constants", TestStatus=enum.Enum("TestStatus", statuses))
    use_wheel("swebench-5", "swebench.harness")

    stand_in("log_parsers")
    members = vars(sys.modules["log_parsers"])
    exec(compile(text, origin, "exec"), members)  # noqa: S102
    known = members | members.get("NAME_TO_PARSER", {})
    found = next((known[name] for name in function["names"] if callable(known.get(name))), None)
    if found is None:
        sys.exit(f"{origin} defines no function named {' or '.join(function['names'])}")
    try:
        inspect.signature(found).bind("")
    except TypeError:
        # SWE-bench's parsers also take the instance, which few of them use.
        return lambda log: found(log, None)
    return lambda log: found(log)


def load(request: Request) -> Parser:
    function = request["function"]
    if function["from"] == "swe-bench":
        return from_swebench(function)
    if function["from"] == "multi-swe-bench":
        return from_multi_swe_bench(function)
    if function["from"] == "swe-smith":
        parser: Parser = swesmith_profile(function["repo"]).log_parser
        return parser
    return from_source(function, request["text"], request["origin"])


def pairs(statuses: Mapping[Any, Any]) -> list[tuple[str, str]]:
    return [(str(name), str(getattr(status, "value", status))) for name, status in statuses.items()]


def pairs_of_sets(result: Any) -> list[tuple[str, str]]:
    """Lists Multi-SWE-bench's three sets. A test that is in two of them is reported as both failed and passed."""
    passed, failed, skipped = set(result.passed_tests), set(result.failed_tests), set(result.skipped_tests)
    in_two = (passed & failed) | (passed & skipped) | (failed & skipped)
    groups = [("SKIPPED", skipped), ("FAILED", failed | in_two), ("PASSED", passed | in_two)]
    return [(name, status) for status, names in groups for name in sorted(map(str, names))]


def failures_on_single_lines(parser: Parser, log: str) -> list[tuple[str, str]]:
    """Finds failures that a later line has overridden. A parser that returns one status for each test hides them."""
    failures = []
    for line in dict.fromkeys(filter(MAY_REPORT_A_FAILURE.search, log.split("\n"))):
        # Some parsers need a whole log.
        with contextlib.suppress(Exception):
            reports = pairs(parser(line + "\n"))
            failures += [(name, status) for name, status in reports if status.lower() in ("fail", "failed", "error")]
    return failures


def parse(parser: Parser, log: str) -> list[tuple[str, str]]:
    result = parser(log)
    if hasattr(result, "passed_tests"):
        return pairs_of_sets(result)
    if not isinstance(result, Mapping):
        sys.exit(f"it returned {type(result).__name__}, and not a dict from test names to statuses")
    final = pairs(result)
    names = {name for name, _ in final}
    return [pair for pair in failures_on_single_lines(parser, log) if pair[0] in names] + final


def answer(request: Request, log: str) -> Any:
    if request["action"] == "swe-smith-test-command":
        command, _ = swesmith_profile(request["row"]["repo"]).get_test_cmd(request["row"])
        return command
    parser = load(request)
    return parse(parser, log) if request["action"] == "parse" else []


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    # The harnesses read a log as a text file, which turns every kind of line end into a newline.
    log = io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8", errors="replace").read()
    use_wheel("unidiff")
    # What a parser prints must not mix with the answer.
    with os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace") as out:
        os.dup2(2, 1)
        json.dump(answer(request, log), out, ensure_ascii=False)


if __name__ == "__main__":
    main()
