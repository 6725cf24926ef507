//! Making rows from a repository's merged changes, which are found through GitHub's API or in the history alone.

mod change;
mod differ;
mod dump;
mod funnel;
mod github;
mod landed;
mod marks;
mod message;
mod pull_refs;
mod pulls;
mod saved_pages;
mod statement;

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use change::Change;
use differ::{CommitPair, Differ};
pub use dump::Dump;
pub use funnel::Funnel;
use funnel::{Filter, Filtered};
use github::GitHub;
use landed::Landed;
use pull_refs::PullRefs;
use pulls::{Pull, Pulls};
use serde_json::json;
use statement::{ClosingKeywords, Statement};

use crate::base::error::bad_input;
use crate::base::notice;
use crate::benchmark::ROW_FORMAT;
use crate::dataset::{Columns, RowWriter};
use crate::recipe::TestPaths;
use crate::source::{Commit, Git, History, Versions};
use crate::store::Store;

/// The patches of this many changes are in memory at once.
const BATCH_SIZE: usize = 200;
const MAX_STATEMENT_SIZE: usize = 256 << 10;
/// With the open pull requests included and the newest first, a change on GitHub while the pages are being read can
/// repeat a pull request, but never hide one.
const ALL_PULLS_QUERY: &str = "state=all&sort=created&direction=desc&per_page=100";

pub struct Request<'a> {
    pub repo: &'a str,
    pub git: &'a Git,
    pub test_paths: &'a TestPaths,
    pub all_refs: bool,
    pub all_commits: bool,
    /// The issues to take statements from, where GitHub is not asked.
    pub dump: Option<&'a Dump>,
    pub limit: usize,
    pub is_verbose: bool,
    /// The file in which GitHub's answers are saved for resuming. Without one, only the history is read.
    pub progress: Option<&'a Path>,
}

struct Collector<'a> {
    request: &'a Request<'a>,
    history: &'a History,
    versions: Versions,
    keywords: &'a ClosingKeywords,
    differ: Differ<'a>,
    funnel: Funnel,
    out: &'a mut RowWriter,
}

/// Writes the rows to `out`, newest first, and returns how many changes each filter dropped.
pub fn collect(store: &Store, request: &Request, out: &mut RowWriter) -> Result<Funnel> {
    let revisions = revisions(request);
    let revisions = Vec::from_iter(revisions.iter().map(String::as_str));
    let tips = branch_tips(request, &revisions)?;
    let history = History::read(request.git, &revisions)?;
    let folder = store.temporary_directory()?;
    let mut collector = Collector {
        request,
        history: &history,
        versions: Versions::of(request.git, &history)?,
        keywords: &ClosingKeywords::new(request.repo),
        differ: Differ::new(request.git, request.test_paths, folder.path())?,
        funnel: Funnel::new(request.is_verbose),
        out,
    };
    match request.progress {
        Some(progress) => collector.collect_from_github(GitHub::open(request.repo, progress)?)?,
        None => collector.collect_from_history(&tips, &PullRefs::read(request.git, &revisions)?)?,
    }
    Ok(collector.funnel)
}

/// Returns the history to look at, as `git log` takes it.
fn revisions(request: &Request) -> Vec<String> {
    if !request.all_refs {
        return vec!["HEAD".into()];
    }
    // A pull request has a ref whether or not it was merged.
    let no_branches = ["refs/stash", "refs/notes/*"].into_iter().chain(pull_refs::GLOBS);
    let exclusions = no_branches.map(|glob| format!("--exclude={glob}"));
    exclusions.chain(["--all".into()]).collect()
}

/// Returns the last commit of each branch to look at, beginning with the default branch.
fn branch_tips(request: &Request, revisions: &[&str]) -> Result<Vec<String>> {
    let git = request.git;
    let mut tips = Vec::from_iter(git.commit_id("HEAD"));
    if request.all_refs {
        tips.extend(git.lines(&[&["rev-list", "--no-walk"], revisions].concat())?);
    }
    if tips.is_empty() {
        return Err(bad_input!(
            "the clone of {} has no commit at HEAD; check out a branch, or try --all-refs",
            request.repo
        ));
    }
    Ok(tips)
}

/// Turns GitHub's refusal of one pull request into a filter, so that the others are still collected.
fn unless_withheld<T>(result: Result<Filtered<T>>) -> Result<Filtered<T>> {
    match result {
        Err(error) if error.is::<github::Withheld>() => Ok(Err(Filter::Withheld)),
        other => other,
    }
}

/// Makes the statement of a change from the issues in `dump` that it closes, or else from its commits' messages.
fn offline_statement(
    commits: &[&Commit],
    number: Option<u64>,
    keywords: &ClosingKeywords,
    dump: Option<&Dump>,
) -> Statement {
    let pull = dump.zip(number).and_then(|(dump, number)| dump.pull(number));
    let of_pull = pull.into_iter().flat_map(|pull| [&pull.title, &pull.body]);
    let mut closed = keywords.closed_issues(of_pull.chain(commits.iter().map(|commit| &commit.message)));
    for linked in pull.iter().flat_map(|pull| &pull.linked_issues) {
        if !closed.contains(linked) {
            closed.push(*linked);
        }
    }
    let statement = Statement::of_commits(commits, &closed);
    let work_began = commits.iter().map(|commit| statement::time_of(commit)).min();
    let in_dump = closed.iter().filter_map(|&number| dump?.issue(number, work_began?));
    let (issues, hints): (Vec<_>, String) = in_dump.unzip();
    if issues.is_empty() {
        statement
    } else {
        statement.with_issues(issues, hints)
    }
}

impl Collector<'_> {
    fn is_full(&self) -> bool {
        self.funnel.collected >= self.request.limit
    }

    fn collect_from_history(&mut self, tips: &[String], refs: &PullRefs) -> Result<()> {
        let history = self.history;
        let keywords = self.keywords;
        let dump = self.request.dump;
        let tips: Vec<usize> = tips.iter().filter_map(|id| history.position(id)).collect();
        let landed = landed::in_history(history, &tips, refs, self.request.all_commits, &mut self.funnel);
        for batch in landed.chunks(BATCH_SIZE) {
            self.add_rows(batch, |index| {
                let change = &batch[index];
                Ok(Ok(offline_statement(
                    &change.commits(history),
                    change.number,
                    keywords,
                    dump,
                )))
            })?;
        }
        Ok(())
    }

    fn collect_from_github(&mut self, github: GitHub) -> Result<()> {
        let mut next_page = Some(github.url("pulls", Some(ALL_PULLS_QUERY)));
        let mut pulls = Pulls::new(github, self.history, self.keywords);
        let mut seen_numbers = HashSet::new();
        let mut seen_heads = HashSet::new();
        while let Some(url) = next_page
            && !self.is_full()
        {
            let page = pulls.github.page::<Vec<Pull>>(&url)?.ok_or_else(|| {
                let repo = self.request.repo;
                bad_input!("GitHub shows no repository {repo}; check the name, set GITHUB_TOKEN, or use --offline")
            })?;
            let mut merged = Vec::new();
            let mut landed = Vec::new();
            for pull in page.body {
                if !seen_numbers.insert(pull.number) {
                    continue;
                }
                let name = pull.number.to_string();
                match unless_withheld(pulls.find_in_history(&pull))? {
                    Err(filter) => self.funnel.reject(&name, filter),
                    Ok(change) if seen_heads.contains(&change.head) => self.funnel.reject(&name, Filter::Duplicate),
                    Ok(change) => {
                        seen_heads.insert(change.head);
                        landed.push(change);
                        merged.push(pull);
                    }
                }
            }
            self.add_rows(&landed, |index| unless_withheld(pulls.statement(&merged[index])))?;
            notice::say(format!(
                "{} rows from {} pull requests",
                self.funnel.collected,
                self.funnel.considered()
            ));
            next_page = page.next;
        }
        Ok(())
    }

    /// Writes a row for each of `landed` that passes the filters, until the limit is reached.
    ///
    /// `statement_of` takes an index into `landed`. It may cost requests, so it is called only if the diff qualifies.
    fn add_rows(
        &mut self,
        landed: &[Landed],
        mut statement_of: impl FnMut(usize) -> Result<Filtered<Statement>>,
    ) -> Result<()> {
        if self.is_full() {
            return Ok(());
        }
        let commits = &self.history.commits;
        let pairs = Vec::from_iter(landed.iter().map(|change| CommitPair {
            base: &commits[change.base].id,
            head: &commits[change.head].id,
        }));
        for (index, change) in self.differ.changes(&pairs)?.into_iter().enumerate() {
            if self.is_full() {
                break;
            }
            let row = match change {
                Ok(change) => statement_of(index)?.and_then(|statement| self.row(&landed[index], change, statement)),
                Err(filter) => Err(filter),
            };
            match row {
                Ok(row) => {
                    self.funnel.collected += 1;
                    self.out.add(row)?;
                }
                Err(filter) => self.funnel.reject(&landed[index].name(self.history), filter),
            }
        }
        Ok(())
    }

    fn row(&mut self, landed: &Landed, change: Change, statement: Statement) -> Filtered<Columns> {
        if statement.problem_statement.len() > MAX_STATEMENT_SIZE {
            return Err(Filter::TooLarge);
        }
        let repo = self.request.repo;
        let base = &self.history.commits[landed.base].id;
        let tokens = tiktoken_rs::cl100k_base_singleton().encode_ordinary(&statement.problem_statement);
        let marks = marks::of(&statement.problem_statement, &change.fix);
        for &mark in &marks {
            *self.funnel.marked.entry(mark).or_default() += 1;
        }
        // The statement's columns go between these two groups in the row.
        let leading = json!({
            "instance_id": format!("{}-{}", repo.replace('/', "__"), landed.name(self.history)),
            "repo": repo,
            "pull_number": landed.number,
            "base_commit": base,
            "version": self.versions.at(landed.base),
            "patch": change.fix,
            "test_patch": change.tests,
        });
        let trailing = json!({
            "environment_setup_commit": base,
            "FAIL_TO_PASS": [],
            "PASS_TO_PASS": [],
            "FAIL_TO_FAIL": [],
            "lines_edited": change.lines_edited,
            "files_edited": change.files_edited,
            "files_added": change.files_added,
            "files_removed": change.files_removed,
            "problem_statement_tokens": tokens.len(),
            "statement_marks": marks,
            "validated": false,
            "proofbox_format": ROW_FORMAT,
        });
        let groups = [leading, json!(statement), trailing];
        Ok(groups.into_iter().flat_map(super::columns).collect())
    }
}
