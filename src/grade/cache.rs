//! All that grading keeps in the store, by the keys of `keys.rs`. Any of it may lapse, and is then made again.

use std::io::{self, Read, Write};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::keys::{
    BuiltBaseKey, DurationKey, EvidenceKey, HiddenPathsKey, Key, ReferenceKey, SetUpKey, SimilarTraceKey, TraceKey,
};
use crate::base::digest::Digest;
use crate::base::notice;
use crate::store::{Kind, Store};
use crate::tree;
use crate::verdict::Evidence;

const FORMAT: u32 = 3;

/// The first line of an entry. The logs follow it as raw bytes, with the longest last.
#[derive(Serialize, Deserialize)]
struct Header<E> {
    format: u32,
    evidence: E,
    set_up_length: usize,
    cases_length: usize,
    failed_tests_length: usize,
}

#[derive(Serialize, Deserialize)]
struct PastDuration {
    seconds: f64,
}

#[derive(Clone, Copy)]
pub struct Cache<'a>(pub &'a Store);

impl Cache<'_> {
    pub fn evidence(&self, key: &EvidenceKey) -> Option<Evidence> {
        decode(self.0.result(key.digest())?)
    }

    pub fn add_evidence(&self, key: &EvidenceKey, evidence: &Evidence) {
        self.add_entry(key, &encode(evidence));
    }

    /// Withdraws whatever is stored for `key`, also on other nodes.
    pub fn refute_evidence(&self, key: &EvidenceKey) {
        self.add_entry(key, &[]);
    }

    fn add_entry(&self, key: &EvidenceKey, entry: &[u8]) {
        if let Err(error) = self.0.add_result(key.digest(), entry) {
            notice::say_once(format!("results cannot be stored for reuse: {error}"));
        }
    }

    /// Looking also counts as a use, so that a bundle that is being made takes the run along.
    pub fn find_reference(&self, key: &ReferenceKey) -> Option<Digest> {
        self.0.find_layer(Kind::Build, key.digest())
    }

    /// The run is stored as a layer with one file. That layer is never unpacked, so no sandbox can see it.
    pub fn reference(&self, key: &ReferenceKey) -> Option<Evidence> {
        let mut entry = Vec::new();
        let read = |archive: &mut dyn Read| {
            for file in tar::Archive::new(archive).entries()? {
                file?.read_to_end(&mut entry)?;
            }
            Ok(())
        };
        self.0.read_layer(self.find_reference(key)?, read).ok()?;
        decode(entry)
    }

    pub fn add_reference(&self, key: &ReferenceKey, evidence: &Evidence) {
        let write = |out: &mut dyn Write| Ok(tree::one_file(out, "reference-run", &encode(evidence))?);
        if let Err(error) = self.0.layer(Kind::Build, key.digest(), write) {
            notice::say_once(format!("reference runs cannot be stored for reuse: {error:#}"));
        }
    }

    pub fn find_trace(&self, key: &TraceKey) -> Option<Digest> {
        self.0.find_layer(Kind::Build, key.digest())
    }

    /// Returns the layer of the trace, which `record` writes if there is none yet.
    pub fn trace(&self, key: &TraceKey, record: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Digest> {
        self.0.layer(Kind::Build, key.digest(), record)
    }

    pub fn similar_trace(&self, key: &SimilarTraceKey) -> Option<Digest> {
        self.0.find_layer(Kind::SimilarBuild, key.digest())
    }

    pub fn set_similar_trace(&self, key: &SimilarTraceKey, layer: Digest) {
        self.0.suggest_layer(Kind::SimilarBuild, key.digest(), layer);
    }

    /// Returns the layer of the built checkout, which `build` writes if there is none yet.
    pub fn built_base(&self, key: &BuiltBaseKey, build: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Digest> {
        self.0.layer(Kind::Build, key.digest(), build)
    }

    pub fn find_set_up(&self, key: &SetUpKey) -> Option<Digest> {
        self.0.find_layer(Kind::Build, key.digest())
    }

    /// Returns the layer of an instance's set-up, which `make` writes if there is none yet.
    pub fn set_up(&self, key: &SetUpKey, make: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Digest> {
        self.0.layer(Kind::Build, key.digest(), make)
    }

    pub fn hiding_layer(&self, key: &HiddenPathsKey) -> Result<Digest> {
        self.0.layer(Kind::Build, key.digest(), |out: &mut dyn io::Write| {
            Ok(tree::whiteouts(out, key.0)?)
        })
    }

    /// Returns the seconds that the first grading took.
    pub fn duration(&self, key: &DurationKey) -> Option<f64> {
        let past: PastDuration = self.0.reference(Kind::Duration, key.digest())?;
        Some(past.seconds)
    }

    pub fn add_duration(&self, key: &DurationKey, seconds: f64) {
        if self.duration(key).is_none() {
            // It is only a hint, so a failure does no harm.
            let _ = self
                .0
                .add_reference(Kind::Duration, key.digest(), &PastDuration { seconds });
        }
    }
}

fn encode(evidence: &Evidence) -> Vec<u8> {
    let logs = &evidence.logs;
    let header = Header {
        format: FORMAT,
        evidence,
        set_up_length: logs.internal_output.len(),
        cases_length: logs.cases.len(),
        failed_tests_length: logs.failed_tests.len(),
    };
    let header = serde_json::to_vec(&header).expect("evidence is plain data");
    [
        &header[..],
        b"\n",
        &logs.internal_output,
        &logs.cases,
        &logs.failed_tests,
        &logs.output,
    ]
    .concat()
}

fn decode(mut entry: Vec<u8>) -> Option<Evidence> {
    let (header, logs) = entry.split_at(memchr::memchr(b'\n', &entry)? + 1);
    let header: Header<Evidence> = serde_json::from_slice(header).ok()?;
    if header.format != FORMAT {
        return None;
    }
    let (set_up, logs) = logs.split_at_checked(header.set_up_length)?;
    let (cases, logs) = logs.split_at_checked(header.cases_length)?;
    let (failed_tests, output) = logs.split_at_checked(header.failed_tests_length)?;
    let mut evidence = header.evidence;
    evidence.logs.internal_output = set_up.to_vec();
    evidence.logs.cases = cases.to_vec();
    evidence.logs.failed_tests = failed_tests.to_vec();
    // The output can be tens of megabytes, so it stays in the memory that it came in.
    entry.drain(..entry.len() - output.len());
    evidence.logs.output = entry;
    Some(evidence)
}
