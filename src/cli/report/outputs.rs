//! The files that `proofbox report` is asked for, none of which may replace an input.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::replace_file;
use crate::cli::print;
use crate::report::analysis::Analysis;
use crate::report::render::Format;

#[derive(clap::Args)]
#[command(next_help_heading = "Files (- is standard output)")]
#[group(id = "outputs")]
pub struct Flags {
    /// One self-contained page: charts, and each result's diff beside gold, failed tests and log
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The tables, as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Every figure, and each candidate's stages, as JSON
    #[arg(long, value_name = "FILE")]
    analysis: Option<PathBuf>,
    /// A line for each candidate, as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// A line for each figure, as CSV
    #[arg(long, value_name = "FILE")]
    figures: Option<PathBuf>,
    /// A test case for each candidate, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

impl Flags {
    fn wanted(&self) -> impl Iterator<Item = (&'static str, Format, &Path)> {
        [
            ("--html", Format::Html, &self.html),
            ("--markdown", Format::Markdown, &self.markdown),
            ("--analysis", Format::Json, &self.analysis),
            ("--csv", Format::Candidates, &self.csv),
            ("--figures", Format::Figures, &self.figures),
            ("--junit", Format::Junit, &self.junit),
        ]
        .into_iter()
        .filter_map(|(flag, format, path)| Some((flag, format, path.as_deref()?)))
    }

    pub fn is_empty(&self) -> bool {
        self.wanted().next().is_none()
    }

    pub fn takes_stdout(&self) -> bool {
        self.wanted().any(|(.., path)| is_stdout(path))
    }

    /// `inputs` are files and folders.
    pub fn check(&self, inputs: &[PathBuf], mut is_stdout_taken: bool) -> Result<()> {
        let mut targets = BTreeSet::new();
        for (flag, format, path) in self.wanted() {
            let is_taken = match is_stdout(path) {
                true => std::mem::replace(&mut is_stdout_taken, true),
                false => !targets.insert(target(flag, format, path, inputs)?),
            };
            if is_taken {
                return Err(bad_input!(
                    "{flag} {}: another flag writes there; give each its own file",
                    path.display()
                ));
            }
        }
        Ok(())
    }

    pub fn write(&self, analysis: &Analysis, inputs: &[PathBuf]) -> Result<()> {
        for (flag, format, path) in self.wanted() {
            let text = format.render(analysis)?;
            if is_stdout(path) {
                print(&text)?;
                continue;
            }
            // Once more, since the final reports have been written meanwhile.
            match target(flag, format, path, inputs)? {
                stream if stream.exists() && !stream.is_file() => fs_err::write(stream, text)?,
                file => replace_file(&file, text.as_bytes())?,
            }
            notice::say(format!("report: {}", path.display()));
        }
        Ok(())
    }
}

/// Where `path` leads, if it may be written.
fn target(flag: &str, format: Format, path: &Path, inputs: &[PathBuf]) -> Result<PathBuf> {
    let refuse = |why: &str| Err(bad_input!("{flag} {}: {why}", path.display()));
    if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return refuse("is a folder; name a file");
    }
    if path.exists() && !path.is_file() {
        return Ok(path.to_owned());
    }
    let in_its_folder = || {
        Some(
            std::path::absolute(path)
                .ok()?
                .parent()?
                .canonicalize()
                .ok()?
                .join(path.file_name()?),
        )
    };
    let Some(target) = path
        .canonicalize()
        .ok()
        .or_else(in_its_folder)
        .filter(|it| it.parent().is_some_and(Path::is_dir))
    else {
        return refuse("its folder does not exist; make it first");
    };
    let mut start = Vec::new();
    if target.exists() {
        fs_err::File::open(&target)?.take(1000).read_to_end(&mut start)?;
    }
    if start.is_empty() || format.is_start_of_report(&String::from_utf8_lossy(&start)) {
        return Ok(target);
    }
    if inputs
        .iter()
        .filter_map(|input| input.canonicalize().ok())
        .any(|input| target.starts_with(input))
    {
        return refuse("is among the run's rows or logs; choose another name");
    }
    // A run does not note where its predictions were, but they never have these extensions.
    let extension = target.extension().unwrap_or_default();
    if !format
        .extension()
        .is_some_and(|own| extension.eq_ignore_ascii_case(own))
    {
        return refuse("holds something other than such a report; choose another name, or remove it");
    }
    Ok(target)
}
