//! One commit of a project, from a folder or a repository, and trying a recipe on it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::build_files::has_a_build_file;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::benchmark::Outcome;
use crate::benchmark::{Dialect, Instance, is_repo};
use crate::dataset::{Candidate, Patch};
use crate::grade::{Choices, GradeOptions, Graded, Grader, Plan, ScheduleHints, Task};
use crate::rootfs::Builder;
use crate::source::{self, CommitFiles, Git, History, Repos, Versions};
use crate::store::{Store, TemporaryDirectory};
use crate::testlog::{Parser, TestStatus};
use crate::verdict::Verdict;

pub struct Project {
    /// The repository's `owner/name`, if that is known.
    pub repo: Option<String>,
    pub commit: String,
    pub version: String,
    pub files: CommitFiles,
    repos: Repos,
    /// A plain folder is committed to a repository here.
    _staging: TemporaryDirectory,
}

impl Project {
    /// Opens `revision` of a project.
    ///
    /// `name` is a folder, with or without git, or else the `owner/name` of a repository in `clones` or on GitHub.
    pub fn open(store: &Store, name: &str, clones: Option<PathBuf>, revision: &str) -> Result<Self> {
        let folder = Path::new(name);
        let is_repo_name = is_repo(name) && (clones.is_some() || !folder.exists());
        let staging = store.temporary_directory()?;
        let repos = Repos::new(clones)?;
        let mut revision = revision.to_owned();
        let git = if is_repo_name {
            repos.whole(store, name)?
        } else if let Some(git) = Git::at(&std::path::absolute(folder)?) {
            git
        } else if has_a_build_file(|file| folder.join(file).is_file()) {
            revision = source::commit_release(folder, staging.path(), "files")?;
            Git {
                dir: staging.path().to_owned(),
            }
        } else {
            return Err(bad_input!(
                "{name}: is not the top of a project; give that folder, or owner/name"
            ));
        };

        let commit = git.commit_id(&revision);
        let commit = commit.ok_or_else(|| bad_input!("{name}: has no commit {revision}; check --commit"))?;
        let history = History::read(&git, &[&commit])?;
        let versions = Versions::of(&git, &history)?;
        let version = history.position(&commit).map(|position| versions.at(position));
        let git_directory = git.lines(&["rev-parse", "--git-common-dir"])?.concat();
        Ok(Self {
            repo: if is_repo_name {
                Some(name.to_owned())
            } else {
                origin_repo(&git)
            },
            files: CommitFiles::new(git, &commit),
            commit,
            version: version.unwrap_or_default().to_owned(),
            repos: repos.preferring(&std::path::absolute(git_directory)?),
            _staging: staging,
        })
    }

    /// Returns the text of one of the commit's files, or an empty string if there is no such file.
    pub fn read(&self, file: &str) -> String {
        self.files.read(file).unwrap_or_default()
    }

    /// Builds and tests the commit from scratch, with the first recipe in `choices`.
    pub fn try_out(&self, builder: &Builder, choices: &Choices, dialect: Dialect) -> Result<Trial> {
        let repo = choices.recipes[0]
            .repo()
            .or(self.repo.as_deref())
            .filter(|repo| is_repo(repo));
        let instance = Instance::unlisted(repo.unwrap_or("local/project"), &self.commit, &self.version, dialect);
        let plan = Plan::new(&instance, choices)?.map_err(|why| bad_input!("{why}"))?;
        let parser = plan.procedure.parser.clone();
        let rootfs = &plan.rootfs.name;
        notice::say(format!("building and testing {} in {rootfs}", &self.commit[..12]));
        let grader = Grader::new(
            builder,
            &self.repos,
            GradeOptions {
                cold: true,
                is_checking: true,
                ..GradeOptions::default()
            },
        );
        let candidate = Candidate::new(0, 0, "", Patch::new(None));
        let hints = ScheduleHints {
            idle_workers: 0,
            is_audited: false,
        };
        let Graded { result, logs } = grader.grade(&Task::new(&instance, Ok(plan)), &candidate, hints, || {});
        crate::base::cancel::check()?;
        anyhow::ensure!(
            result.verdict.outcome != Outcome::InfraError,
            "{}",
            result.verdict.reason
        );
        Ok(Trial {
            verdict: result.verdict,
            log: logs.output,
            parser,
        })
    }
}

/// Returns the `owner/name` that a clone was made from, unless it was made from a local path.
fn origin_repo(git: &Git) -> Option<String> {
    let address = git.lines(&["config", "remote.origin.url"]).ok()?.concat();
    if !address.contains(':') {
        return None;
    }
    source::submodule_repo("", &address).ok().filter(|repo| is_repo(repo))
}

/// One build and test run of a project with a recipe.
pub struct Trial {
    pub verdict: Verdict,
    pub log: Vec<u8>,
    pub parser: Parser,
}

impl Trial {
    /// Returns what the test command printed, if it ran to its end.
    pub fn test_output(&self) -> Option<&[u8]> {
        self.verdict.test_step.map(|step| &self.log[step.start..step.end])
    }

    /// Returns each name that several tests share, with their number.
    pub fn duplicates(&self) -> BTreeMap<String, usize> {
        self.parser.duplicates(self.test_output().unwrap_or_default())
    }

    pub fn passes(&self) -> usize {
        count_passes(&self.verdict.tests)
    }
}

pub fn count_passes(tests: &BTreeMap<String, TestStatus>) -> usize {
    tests.values().filter(|status| **status == TestStatus::Passed).count()
}

/// Returns the general-purpose parser that finds the most passing tests in `output`, if any finds one.
pub fn best_parser(output: &[u8]) -> Option<Parser> {
    let mut best = None;
    let mut most_passes = 0;
    for parser in Parser::guessable() {
        let passes = count_passes(&parser.parse(output, true, "").tests);
        if passes > most_passes {
            most_passes = passes;
            best = Some(parser);
        }
    }
    best
}
