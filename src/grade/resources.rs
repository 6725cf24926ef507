//! What all the gradings of one command share.

use std::sync::Mutex;

use super::admission::Admission;
use super::cache::Cache;
use super::options::GradeOptions;
use super::savings::Savings;
use crate::base::notice;
use crate::harness::Harness;
use crate::reuse::{Findings, Mode};
use crate::rootfs::Builder;
use crate::source::Repos;
use crate::store::Store;

pub struct Resources<'a> {
    pub builder: &'a Builder<'a>,
    pub repos: &'a Repos,
    pub options: GradeOptions,
    pub admission: Admission,
    pub harness: Harness<'a>,
    pub savings: Mutex<Savings>,
}

impl<'a> Resources<'a> {
    pub fn store(&self) -> &'a Store {
        self.builder.store
    }

    pub fn cache(&self) -> Cache<'a> {
        Cache(self.builder.store)
    }

    /// Returns `mode`, unless no observer can work here.
    pub fn observer(&self, mode: Mode) -> Option<Mode> {
        // The observer finds a process's files by its pid, which a borrowed /proc numbers differently.
        if self.builder.options.host_proc {
            None
        } else {
            Some(mode)
        }
    }

    /// Under `--verbose`, says what the job called `name` replayed, and why its other commands had to run.
    pub fn explain_reuse(&self, name: &str, findings: &Findings) {
        if !self.options.verbose {
            return;
        }
        let mut text = format!("{name}: replayed {}", findings.describe_replayed());
        for miss in &findings.misses {
            text += &format!("\n  {}", miss.describe());
        }
        notice::say(text);
    }
}
