//! How a grader works, as against what it grades.

#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct GradeOptions {
    /// Neither reuse nor store traces, evidence or reference runs. Sources and root filesystems are still reused.
    pub cold: bool,
    /// Say why each command was not replayed.
    #[serde(skip)]
    pub verbose: bool,
    /// How many more times to run a candidate whose tests fail.
    pub retries: usize,
    /// Never run an instance's own fix to compare candidates with.
    pub no_reference: bool,
    /// Whether the instances themselves are being tested, as by `eval --check`.
    ///
    /// Every patch is then run, even an empty one. A failing fix does not turn other failures into `infra_error`.
    pub is_checking: bool,
}

impl GradeOptions {
    /// Tells whether candidates' evidence is taken from the cache and added to it.
    pub(super) fn caches_evidence(&self) -> bool {
        !self.cold && !self.is_checking && self.retries == 0
    }
}

/// What the scheduler has in mind for one grading.
#[derive(Clone, Copy, Default)]
pub struct ScheduleHints {
    /// How many workers have nothing to do until the instance is prepared.
    pub idle_workers: usize,
    /// Whether to grade the candidate a second time, from scratch, and compare.
    pub is_audited: bool,
}
