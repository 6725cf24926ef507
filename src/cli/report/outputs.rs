//! The files that `proofbox report` is asked for, none of which may replace an input.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::replace_file;
use crate::cli::help::headings;
use crate::cli::stdout::print;
use crate::report::analysis::Analysis;
use crate::report::render::Format;

#[derive(clap::Args)]
#[command(next_help_heading = headings::FILES)]
#[group(id = "outputs")]
pub struct Flags {
    /// Write one self-contained page, with charts and each result's diff, failed tests and log
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the tables as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write every figure, and each candidate's stages, as JSON
    #[arg(long, value_name = "FILE")]
    analysis: Option<PathBuf>,
    /// Write a line of CSV for each candidate, with its labels, stages, sizes and cost
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write a line of CSV for each figure, with its interval
    #[arg(long, value_name = "FILE")]
    figures: Option<PathBuf>,
    /// Write JUnit XML, with a test case for each candidate
    ///
    /// An unresolved candidate is a failure, and a fault of proofbox or the host is an error.
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

/// One file that the user asked for.
struct Output<'a> {
    flag: &'static str,
    format: Format,
    path: &'a Path,
}

impl Flags {
    fn outputs(&self) -> impl Iterator<Item = Output<'_>> {
        let flags = [
            ("--html", Format::Html, &self.html),
            ("--markdown", Format::Markdown, &self.markdown),
            ("--analysis", Format::Json, &self.analysis),
            ("--csv", Format::Candidates, &self.csv),
            ("--figures", Format::Figures, &self.figures),
            ("--junit", Format::Junit, &self.junit),
        ];
        flags.into_iter().filter_map(|(flag, format, path)| {
            let path = path.as_deref()?;
            Some(Output { flag, format, path })
        })
    }

    pub fn is_empty(&self) -> bool {
        self.outputs().next().is_none()
    }

    pub fn takes_stdout(&self) -> bool {
        self.outputs().any(|output| is_stdout(output.path))
    }

    /// Fails if an output cannot be written, goes where another does, or would replace a file in `inputs`.
    pub fn check(&self, inputs: &[PathBuf], mut is_stdout_taken: bool) -> Result<()> {
        let mut targets = BTreeSet::new();
        for output in self.outputs() {
            let is_taken = if is_stdout(output.path) {
                let was_taken = is_stdout_taken;
                is_stdout_taken = true;
                was_taken
            } else {
                !targets.insert(output.checked_target(inputs)?)
            };
            if is_taken {
                return Err(output.refusal("another flag writes there; give each its own file"));
            }
        }
        Ok(())
    }

    pub fn write(&self, analysis: &Analysis, inputs: &[PathBuf]) -> Result<()> {
        for output in self.outputs() {
            if is_stdout(output.path) {
                print(&output.format.render(analysis, None)?)?;
                continue;
            }
            // The target is checked again, because the final reports have been written since the first check.
            let target = output.checked_target(inputs)?;
            if is_stream(&target) {
                fs_err::write(target, output.format.render(analysis, None)?)?;
            } else {
                let text = output.format.render(analysis, Some(&target))?;
                replace_file(&target, text.as_bytes())?;
            }
            notice::say(format!("report: {}", output.path.display()));
        }
        Ok(())
    }
}

impl Output<'_> {
    fn refusal(&self, reason: &str) -> anyhow::Error {
        bad_input!("{} {}: {reason}", self.flag, self.path.display())
    }

    /// Returns the file that the path leads to, or an error if it must not be written.
    fn checked_target(&self, inputs: &[PathBuf]) -> Result<PathBuf> {
        let path = self.path;
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(self.refusal("is a folder; name a file"));
        }
        if is_stream(path) {
            return Ok(path.to_owned());
        }
        let target = resolve(path).ok_or_else(|| self.refusal("its folder does not exist; make it first"))?;
        let mut start = Vec::new();
        if target.exists() {
            fs_err::File::open(&target)?.take(1000).read_to_end(&mut start)?;
        }
        if start.is_empty() || self.format.is_start_of_report(&String::from_utf8_lossy(&start)) {
            return Ok(target);
        }
        let mut inputs = inputs.iter().filter_map(|input| input.canonicalize().ok());
        if inputs.any(|input| target.starts_with(input)) {
            return Err(self.refusal("is among the run's rows or logs; choose another name"));
        }
        // A run does not record where its predictions were, but they never have the extension of a report.
        match (target.extension(), self.format.extension()) {
            (Some(found), Some(expected)) if found.eq_ignore_ascii_case(expected) => Ok(target),
            _ => Err(self.refusal("holds something other than such a report; choose another name, or remove it")),
        }
    }
}

/// Returns whether `path`, which is not a folder, is a pipe or a device.
fn is_stream(path: &Path) -> bool {
    path.exists() && !path.is_file()
}

/// Returns `path` without symbolic links. The file itself need not exist, but its folder must.
fn resolve(path: &Path) -> Option<PathBuf> {
    if let Ok(existing) = path.canonicalize() {
        return Some(existing);
    }
    let folder = std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?;
    if folder.is_dir() {
        Some(folder.join(path.file_name()?))
    } else {
        None
    }
}
