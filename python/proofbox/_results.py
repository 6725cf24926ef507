"""What goes in and what comes out, as plain dictionaries."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

Outcome = Literal[
    "resolved",
    "tests_failed",
    "build_failed",
    "patch_failed",
    "empty_patch",
    "timeout",
    "out_of_memory",
    "limit_exceeded",
    "infra_error",
]


class _Candidate(TypedDict):
    instance_id: str
    model_patch: str | None


class Candidate(_Candidate, total=False):
    """One patch for one instance.

    `id` is your own. It comes back in the result, and so does `cost`, in US dollars. `log_tail` asks a `Scorer` for
    that many bytes of the end of the failing step's log.
    """

    id: Any
    cost: float
    transcript: str
    model_name_or_path: str
    log_tail: int


class Count(TypedDict):
    passed: int
    total: int


class Counts(TypedDict):
    """How many tests of each list passed, for partial credit."""

    fail_to_pass: Count
    pass_to_pass: Count


class _Result(TypedDict):
    format: int
    instance_id: str | None
    model_name_or_path: str | None
    index: int
    outcome: Outcome
    resolved: bool | None
    benchmark_resolved: bool | None
    reason: str
    fault: Literal["test_patch", "reference", "other"] | None
    tampering: str | None
    counts: Counts | None
    tests: dict[str, Literal["passed", "failed", "skipped", "missing", "not_run"]]
    omitted_tests: int
    cases: dict[str, Literal["passed", "failed", "skipped"]]
    flags: list[str]
    seconds: dict[str, float]
    reused: dict[str, int]
    trades: dict[str, bool]
    audit: str | None
    limit: str | None
    peak: dict[str, int] | None
    isolation: dict[str, Any] | None
    dialect: str | None
    strict: bool
    compiler: dict[str, str | None]
    applied_by: str | None
    edited_runner: str | None
    binary_files: list[str]
    test_step: dict[str, int] | None
    contradicted: list[str]
    attempts: list[dict[str, Any]]
    digests: dict[str, str | None]


class Result(_Result, total=False):
    """What is reported for one candidate.

    `resolved` is None where there is no verdict, which is no fault of the patch. `benchmark_resolved` is what the
    benchmark's own, laxer rules decide. `log_tail` is there if it was asked for, and is None if no step failed.
    """

    id: Any
    cost: float
    error: Literal["bad_line", "too_large", "unknown_instance", "cancelled", "interrupted", "crashed"]
    log_tail: str | None


# The name that release 0.1.0 used.
Record = Result
