//! `proofbox collect`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::flags::{at_least, check_not_among};
use super::print;
use crate::author::collect::{Funnel, Request, collect};
use crate::base::download;
use crate::base::error::bad_input;
use crate::dataset::{RowWriter, is_repo};
use crate::recipe::Recipe;
use crate::report::aligned;
use crate::source::Repos;
use crate::store::Store;

#[derive(clap::Args)]
#[command(
    after_help = "With --offline only the clone's history is read, and a commit's message is the statement. \
    Otherwise GitHub is asked, with GITHUB_TOKEN if that is set."
)]
pub struct Arguments {
    #[arg(value_name = "OWNER/NAME")]
    repo: String,
    /// JSON Lines, or by its name JSON or Parquet
    #[arg(long, short, value_name = "FILE")]
    out_file: PathBuf,
    /// A folder of <owner>/<name> clones; nothing is then cloned
    #[arg(long, value_name = "DIR")]
    repos: Option<PathBuf>,
    /// The recipe whose test_paths tell tests from the fix
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Look at every branch and tag, not only the default branch
    #[arg(long)]
    all_refs: bool,
    /// With --offline, keep commits that name no pull request too
    #[arg(long)]
    all_commits: bool,
    /// Stop after the newest N rows
    #[arg(long, value_name = "N", value_parser = at_least::<usize>(1))]
    limit: Option<usize>,
    /// Print the funnel as JSON
    #[arg(long)]
    json: bool,
    /// Say why each change was dropped
    #[arg(long, short)]
    verbose: bool,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let (repo, is_offline) = (arguments.repo.trim().trim_end_matches('/'), download::is_forbidden());
    if !is_repo(repo) {
        return Err(bad_input!(
            "{repo:?} should be written owner/name; a clone's folder goes in --repos"
        ));
    }
    if arguments.all_commits && !is_offline {
        return Err(bad_input!("--all-commits reads only the history; add --offline"));
    }
    let own = arguments.recipe.as_deref().map(Recipe::load).transpose()?;
    if let Some(recipe) = own.as_ref().filter(|recipe| !recipe.covers(repo)) {
        return Err(bad_input!(
            "{}: its `repos` do not name {repo}; add it there",
            recipe.origin
        ));
    }
    let recipe = own
        .into_iter()
        .chain(Recipe::shipped()?)
        .find(|recipe| recipe.covers(repo));
    check_not_among(&arguments.out_file, &arguments.recipe)?;
    let mut out = RowWriter::create(&arguments.out_file)?;
    let mut progress = arguments.out_file.clone().into_os_string();
    progress.push(".progress");
    let request = Request {
        repo,
        git: &Repos::new(arguments.repos)?.whole(store, repo)?,
        test_paths: &recipe.map(|recipe| recipe.test_paths).unwrap_or_default(),
        all_refs: arguments.all_refs,
        all_commits: arguments.all_commits,
        limit: arguments.limit.unwrap_or(usize::MAX),
        is_verbose: arguments.verbose,
        progress: (!is_offline).then_some(progress.as_ref()),
    };
    let funnel = collect(store, &request, &mut out)?;
    out.finish()?;
    request.progress.map(fs_err::remove_file).transpose()?;
    let (considered, Funnel { dropped, collected, .. }) = (funnel.considered(), &funnel);
    print(&match arguments.json {
        true => {
            format!(
                "{}\n",
                json!({"format": 1, "considered": considered, "dropped": dropped, "collected": collected})
            )
        }
        false => table(&funnel, is_offline) + &format!("wrote {collected} rows to {}\n", arguments.out_file.display()),
    })?;
    Ok(0)
}

fn table(funnel: &Funnel, is_offline: bool) -> String {
    let mut left = funnel.considered();
    let start = [
        String::new(),
        left.to_string(),
        if is_offline { "commits" } else { "pull requests" }.to_owned(),
    ];
    let mut rows = vec![["dropped", "left", "why"].map(String::from).to_vec(), start.to_vec()];
    for (filter, count) in &funnel.dropped {
        left -= count;
        rows.push(vec![count.to_string(), left.to_string(), filter.why().to_owned()]);
    }
    aligned(&rows)
}
