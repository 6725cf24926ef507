//! `proofbox collect`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::flags::{at_least, check_not_among};
use super::stdout::print;
use crate::author::collect::{Dump, Funnel, Request, collect};
use crate::base::error::bad_input;
use crate::base::offline;
use crate::benchmark::is_repo;
use crate::dataset::RowWriter;
use crate::recipe::{Recipe, TestPaths};
use crate::report::aligned;
use crate::source::Repos;
use crate::store::Store;

#[derive(clap::Args)]
pub struct Arguments {
    /// Collect from this repository
    #[arg(value_name = "OWNER/NAME")]
    repo: String,
    /// Write the rows to this file
    ///
    /// The format is JSON Lines, unless the name ends in .json or .parquet.
    #[arg(long, short, value_name = "FILE")]
    out_file: PathBuf,
    /// Take the clone from this folder, at OWNER/NAME, and clone nothing
    #[arg(long, value_name = "DIR")]
    repos: Option<PathBuf>,
    /// Tell tests from the fix by the test_paths of this recipe
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Look at every branch and tag, and not only at the default branch
    #[arg(long)]
    all_refs: bool,
    /// With --offline, also keep commits that name no pull request
    #[arg(long)]
    all_commits: bool,
    /// With --offline, take problem statements from this dump of the repository's issues
    ///
    /// The dump is JSON, JSON Lines or Parquet, and may hold pull requests too.
    #[arg(long, value_name = "FILE")]
    issues: Option<PathBuf>,
    /// Stop after the newest N rows
    #[arg(long, value_name = "N", value_parser = at_least::<usize>(1))]
    limit: Option<usize>,
    /// Print how many changes each filter dropped as JSON, instead of the table
    #[arg(long)]
    json: bool,
    /// Say why each change was dropped
    #[arg(long, short)]
    verbose: bool,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let repo = arguments.repo.trim().trim_end_matches('/');
    if !is_repo(repo) {
        return Err(bad_input!(
            "{repo:?} should be written owner/name; a clone's folder goes in --repos"
        ));
    }
    let is_offline = offline::is_on();
    if arguments.all_commits && !is_offline {
        return Err(bad_input!("--all-commits reads only the history; add --offline"));
    }
    if arguments.issues.is_some() && !is_offline {
        return Err(bad_input!("--issues takes the place of GitHub; add --offline"));
    }
    let dump = arguments.issues.as_deref().map(Dump::read).transpose()?;
    let test_paths = test_paths(repo, arguments.recipe.as_deref())?;
    check_not_among(&arguments.out_file, arguments.recipe.iter().chain(&arguments.issues))?;

    let mut out = RowWriter::create(&arguments.out_file)?;
    let mut progress = arguments.out_file.clone().into_os_string();
    progress.push(".progress");
    let request = Request {
        repo,
        git: &Repos::new(arguments.repos)?.whole(store, repo)?,
        test_paths: &test_paths,
        all_refs: arguments.all_refs,
        all_commits: arguments.all_commits,
        dump: dump.as_ref(),
        limit: arguments.limit.unwrap_or(usize::MAX),
        is_verbose: arguments.verbose,
        progress: if is_offline { None } else { Some(progress.as_ref()) },
    };
    let funnel = collect(store, &request, &mut out)?;
    out.finish()?;
    if let Some(progress) = request.progress {
        fs_err::remove_file(progress)?;
    }

    if arguments.json {
        let counts = json!({
            "format": 1,
            "considered": funnel.considered(),
            "dropped": funnel.dropped,
            "collected": funnel.collected,
            "marked": funnel.marked,
        });
        print(&format!("{counts}\n"))?;
    } else {
        let table = table(&funnel, is_offline);
        let out_file = arguments.out_file.display();
        print(&format!("{table}wrote {} rows to {out_file}\n", funnel.collected))?;
        for (mark, count) in &funnel.marked {
            print(&format!("statements marked as {}: {count}\n", mark.meaning()))?;
        }
    }
    Ok(0)
}

/// Returns the test paths of the user's recipe, or else of the shipped recipe for `repo`, or else the default ones.
fn test_paths(repo: &str, recipe_file: Option<&Path>) -> Result<TestPaths> {
    let Some(recipe_file) = recipe_file else {
        let shipped = Recipe::shipped()?.into_iter().find(|recipe| recipe.covers(repo));
        return Ok(shipped.map(|recipe| recipe.test_paths).unwrap_or_default());
    };
    let recipe = Recipe::load(recipe_file)?;
    if !recipe.covers(repo) {
        return Err(bad_input!(
            "{}: its `repos` do not name {repo}; add it there",
            recipe.origin
        ));
    }
    Ok(recipe.test_paths)
}

fn table(funnel: &Funnel, is_offline: bool) -> String {
    let unit = if is_offline { "commits" } else { "pull requests" };
    let mut left = funnel.considered();
    let mut rows = vec![
        ["dropped", "left", "why"].map(String::from).to_vec(),
        vec![String::new(), left.to_string(), unit.to_owned()],
    ];
    for (filter, count) in &funnel.dropped {
        left -= count;
        rows.push(vec![count.to_string(), left.to_string(), filter.reason().to_owned()]);
    }
    aligned(&rows)
}
