"""Build, test and grade patches to C projects in Linux sandboxes.

Everything here runs the `proofbox` binary. Keyword options are its flags: `jobs=8` is `--jobs=8`, `fail_fast=True` is
`--fail-fast`, and a list repeats its flag. What the binary says goes to the logger `proofbox`, at INFO.
"""

from ._async_workspace import AsyncSession, AsyncWorkspace
from ._commands import RunResult, evaluate, run
from ._process import BadInput, ProofboxError, binary
from ._results import Candidate, Count, Counts, Outcome, Record, Result
from ._scorer import Scorer
from ._workspace import Session, Workspace
from ._workspace_calls import SessionOutput, WorkspaceEnded, WorkspaceInfo

__all__ = [
    "AsyncSession",
    "AsyncWorkspace",
    "BadInput",
    "Candidate",
    "Count",
    "Counts",
    "Outcome",
    "ProofboxError",
    "Record",
    "Result",
    "RunResult",
    "Scorer",
    "Session",
    "SessionOutput",
    "Workspace",
    "WorkspaceEnded",
    "WorkspaceInfo",
    "binary",
    "evaluate",
    "run",
]
