//! Rows from a repository's merged changes, by GitHub's word or by its history alone.

mod change;
mod funnel;
mod github;
mod landed;
mod pulls;
mod statement;

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use change::{Change, Differ};
use funnel::Filter;
pub use funnel::Funnel;
use github::GitHub;
use landed::Landed;
use pulls::{Pull, Pulls};
use serde_json::json;
use statement::{Closings, Statement};

use crate::base::error::bad_input;
use crate::base::notice;
use crate::dataset::{Columns, ROW_FORMAT, RowWriter};
use crate::recipe::TestPaths;
use crate::source::{Git, History};
use crate::store::Store;

/// Their patches are in memory together.
const CHANGES_AT_ONCE: usize = 200;
const LARGEST_STATEMENT: usize = 256 << 10;

pub struct Request<'a> {
    pub repo: &'a str,
    pub git: &'a Git,
    pub test_paths: &'a TestPaths,
    pub all_refs: bool,
    pub all_commits: bool,
    pub limit: usize,
    pub is_verbose: bool,
    /// Where GitHub's answers are kept until the end. Without it, only the history is read.
    pub progress: Option<&'a Path>,
}

struct Collector<'a> {
    request: &'a Request<'a>,
    history: &'a History,
    differ: Differ<'a>,
    funnel: Funnel,
    out: &'a mut RowWriter,
}

/// Writes the rows to `out`, newest first.
pub fn collect(store: &Store, request: &Request, out: &mut RowWriter) -> Result<Funnel> {
    let Request { repo, git, .. } = *request;
    let tips = tips(request)?;
    let history = History::read(git, if request.all_refs { &EVERY_REF } else { &["HEAD"] })?;
    let (folder, closings) = (store.temporary_directory()?, Closings::of(repo));
    let funnel = Funnel {
        is_verbose: request.is_verbose,
        ..Funnel::default()
    };
    let differ = Differ::new(git, request.test_paths, folder.path())?;
    let mut collector = Collector {
        request,
        history: &history,
        differ,
        funnel,
        out,
    };
    match request.progress {
        Some(progress) => collector.ask_github(Pulls::new(GitHub::open(repo, progress)?, &history, &closings))?,
        None => {
            let tips: Vec<usize> = tips.iter().filter_map(|id| history.position(id)).collect();
            let landed = landed::in_history(&history, &tips, request.all_commits, &mut collector.funnel);
            for some in landed.chunks(CHANGES_AT_ONCE) {
                collector.add(some, |at| {
                    Ok(Ok(Statement::of_commit(&history.commits[some[at].result], &closings)))
                })?;
            }
        }
    }
    Ok(collector.funnel)
}

const EVERY_REF: [&str; 3] = ["--exclude=refs/stash", "--exclude=refs/notes/*", "--all"];

/// The default branch's first.
fn tips(
    Request {
        git, repo, all_refs, ..
    }: &Request,
) -> Result<Vec<String>> {
    let mut tips = git
        .lines(&["rev-parse", "--verify", "--quiet", "HEAD^{commit}"])
        .unwrap_or_default();
    if *all_refs {
        tips.extend(git.lines(&[&["rev-list", "--no-walk"], &EVERY_REF[..]].concat())?);
    }
    if tips.is_empty() {
        return Err(bad_input!(
            "the clone of {repo} has no commit at HEAD; check out a branch, or try --all-refs"
        ));
    }
    Ok(tips)
}

impl Collector<'_> {
    fn is_full(&self) -> bool {
        self.funnel.collected >= self.request.limit
    }

    fn ask_github(&mut self, mut pulls: Pulls) -> Result<()> {
        // In this order and with the open ones, a change on GitHub meanwhile can only repeat a pull request, never hide one.
        let mut url = Some(
            pulls
                .github
                .url("pulls?state=all&sort=created&direction=desc&per_page=100"),
        );
        let (mut seen, mut results, repo) = (HashSet::new(), HashSet::new(), self.request.repo);
        while let Some(own) = url.filter(|_| !self.is_full()) {
            let (page, next) = pulls.github.page::<Vec<Pull>>(&own)?;
            let page = page.ok_or_else(|| {
                bad_input!("GitHub shows no repository {repo}; check the name, set GITHUB_TOKEN, or use --offline")
            })?;
            let (mut merged, mut landed) = (Vec::new(), Vec::new());
            for pull in page.into_iter().filter(|pull| seen.insert(pull.number)) {
                match pulls
                    .landed(&pull)?
                    .and_then(|it| results.insert(it.result).then_some(it).ok_or(Filter::Duplicate))
                {
                    Ok(found) => {
                        landed.push(found);
                        merged.push(pull);
                    }
                    Err(filter) => self.funnel.drop(&pull.number.to_string(), filter),
                }
            }
            self.add(&landed, |at| pulls.statement(&merged[at]))?;
            notice::say(format!(
                "{} rows from {} pull requests",
                self.funnel.collected,
                self.funnel.considered()
            ));
            url = next;
        }
        Ok(())
    }

    /// `statement` is asked only about changes whose diffs qualify, since it may cost requests.
    fn add(
        &mut self,
        landed: &[Landed],
        mut statement: impl FnMut(usize) -> Result<Result<Statement, Filter>>,
    ) -> Result<()> {
        let id = |commit: usize| self.history.commits[commit].id.as_str();
        let pairs: Vec<_> = landed
            .iter()
            .filter(|_| !self.is_full())
            .map(|it| (id(it.result), id(it.base)))
            .collect();
        for (at, change) in self.differ.changes(&pairs)?.into_iter().enumerate() {
            if self.is_full() {
                break;
            }
            let row = match change {
                Ok(change) => statement(at)?.and_then(|statement| self.row(&landed[at], change, statement)),
                Err(filter) => Err(filter),
            };
            match row {
                Ok(row) => {
                    self.funnel.collected += 1;
                    self.out.add(row)?;
                }
                Err(filter) => self.funnel.drop(&landed[at].name(self.history), filter),
            }
        }
        Ok(())
    }

    fn row(&self, landed: &Landed, change: Change, statement: Statement) -> Result<Columns, Filter> {
        let (repo, base) = (self.request.repo, &self.history.commits[landed.base].id);
        if statement.problem_statement.len() > LARGEST_STATEMENT {
            return Err(Filter::TooLarge);
        }
        let identity = json!({
            "instance_id": format!("{}-{}", repo.replace('/', "__"), landed.name(self.history)),
            "repo": repo,
            "pull_number": landed.number,
            "base_commit": base,
            "version": self.history.version(landed.base),
            "patch": change.fix,
            "test_patch": change.tests,
        });
        let rest = json!({
            "environment_setup_commit": base,
            "FAIL_TO_PASS": [],
            "PASS_TO_PASS": [],
            "FAIL_TO_FAIL": [],
            "lines_edited": change.lines_edited,
            "files_edited": change.files_edited,
            "files_added": change.files_added,
            "files_removed": change.files_removed,
            "problem_statement_tokens": tiktoken_rs::cl100k_base_singleton().encode_ordinary(&statement.problem_statement).len(),
            "validated": false,
            "proofbox_format": ROW_FORMAT,
        });
        Ok([identity, json!(statement), rest]
            .into_iter()
            .flat_map(super::columns)
            .collect())
    }
}
