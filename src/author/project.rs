//! One commit of a project, wherever the user has it, and a recipe tried on it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::build_files::has_a_build_file;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::dataset::{Candidate, Dialect, Instance, Patch, is_repo};
use crate::grade::{Choices, Graded, Grader, Manner, Occasion, Outcome, Plan, Task, Verdict};
use crate::rootfs::Builder;
use crate::source::{self, Git, History, Repos};
use crate::store::{Store, TemporaryDirectory};
use crate::testlog::{Parser, TestStatus};

pub struct Project {
    /// `owner/name`, where that is known.
    pub repo: Option<String>,
    pub commit: String,
    pub version: String,
    git: Git,
    repos: Repos,
    /// Holds the repository that was made of a plain folder.
    _staging: TemporaryDirectory,
}

impl Project {
    /// `name` is a folder, with or without git, or else `owner/name` among `clones` or on the forge.
    pub fn open(store: &Store, name: &str, clones: Option<PathBuf>, revision: &str) -> Result<Self> {
        let (folder, staging) = (Path::new(name), store.temporary_directory()?);
        let is_named = is_repo(name) && (clones.is_some() || !folder.exists());
        let (repos, mut revision) = (Repos::new(clones)?, revision.to_owned());
        let git = match Git::at(&std::path::absolute(folder)?) {
            _ if is_named => repos.whole(store, name)?,
            Some(git) => git,
            None if has_a_build_file(|file| folder.join(file).is_file()) => {
                revision = source::commit_release(folder, staging.path(), "files")?;
                Git {
                    dir: staging.path().to_owned(),
                }
            }
            None => {
                return Err(bad_input!(
                    "{name}: is not the top of a project; give that folder, or owner/name"
                ));
            }
        };
        let found = git.lines(&[
            "rev-parse",
            "--verify",
            "--quiet",
            "--end-of-options",
            &format!("{revision}^{{commit}}"),
        ]);
        let commit = found
            .map_err(|_| bad_input!("{name}: has no commit {revision}; check --commit"))?
            .concat();
        let history = History::read(&git, &[&commit])?;
        let version = history
            .position(&commit)
            .map(|at| history.version(at))
            .unwrap_or_default()
            .to_owned();
        let origin = || {
            let url = git.lines(&["config", "remote.origin.url"]).ok()?.concat();
            source::submodule_repo("", &url)
                .ok()
                .filter(|repo| url.contains(':') && is_repo(repo))
        };
        let repo = if is_named { Some(name.to_owned()) } else { origin() };
        let common = git.lines(&["rev-parse", "--git-common-dir"])?.concat();
        let repos = repos.preferring(&std::path::absolute(common)?);
        Ok(Self {
            repo,
            commit,
            version,
            git,
            repos,
            _staging: staging,
        })
    }

    /// A file of the commit; empty if there is none.
    pub fn read(&self, file: &str) -> String {
        let bytes = self
            .git
            .output(&["cat-file", "blob", &format!("{}:{file}", self.commit)], &[]);
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    }

    pub fn files(&self) -> Result<Vec<String>> {
        let names = self
            .git
            .output(&["ls-tree", "-r", "-z", "--name-only", &self.commit], &[])?;
        Ok(String::from_utf8_lossy(&names)
            .split_terminator('\0')
            .map(str::to_owned)
            .collect())
    }

    /// Builds and tests from scratch, with the first of the recipes.
    pub fn try_out(&self, builder: &Builder, choices: &Choices, dialect: Dialect) -> Result<Trial> {
        let repo = choices.recipes[0]
            .repo()
            .or(self.repo.as_deref())
            .filter(|repo| is_repo(repo));
        let instance = Instance::unlisted(repo.unwrap_or("local/project"), &self.commit, &self.version, dialect);
        let plan = Plan::new(&instance, choices)?.map_err(|why| bad_input!("{why}"))?;
        let (parser, rootfs) = (plan.parser.clone(), plan.rootfs.name.clone());
        notice::say(format!("building and testing {} in {rootfs}", &self.commit[..12]));
        let grader = Grader::new(
            builder,
            &self.repos,
            Manner {
                cold: true,
                is_checking: true,
                ..Manner::default()
            },
        );
        let candidate = Candidate::new(0, 0, "", Patch::new(None));
        let occasion = Occasion {
            idle_workers: 0,
            is_audited: false,
        };
        let Graded { record, logs } = grader.grade(&Task::new(&instance, Ok(plan)), &candidate, occasion, || {});
        crate::base::cancel::check()?;
        anyhow::ensure!(
            record.verdict.outcome != Outcome::InfraError,
            "{}",
            record.verdict.reason
        );
        Ok(Trial {
            verdict: record.verdict,
            log: logs.output,
            parser,
        })
    }
}

pub struct Trial {
    pub verdict: Verdict,
    pub log: Vec<u8>,
    pub parser: Parser,
}

impl Trial {
    /// `None` unless the tests ran to their end.
    pub fn test_output(&self) -> Option<&[u8]> {
        self.verdict.test_step.map(|step| &self.log[step.start..step.end])
    }

    pub fn duplicates(&self) -> BTreeMap<String, usize> {
        self.parser.duplicates(self.test_output().unwrap_or_default())
    }

    pub fn passes(&self) -> usize {
        self.verdict
            .tests
            .values()
            .filter(|status| **status == TestStatus::Passed)
            .count()
    }
}

/// The general parser that finds the most passes in `output`, if any finds one.
pub fn best_parser(output: &[u8]) -> Option<Parser> {
    let passes = |parser: &Parser| {
        parser
            .parse(output, true, "")
            .tests
            .values()
            .filter(|it| **it == TestStatus::Passed)
            .count()
    };
    let general = Parser::guessable().map(|parser| (passes(&parser), parser));
    general
        .filter(|(count, _)| *count > 0)
        .min_by_key(|(count, _)| std::cmp::Reverse(*count))
        .map(|(_, parser)| parser)
}
