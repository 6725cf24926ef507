//! The version of each commit: the latest release whose branch had forked by then.
//!
//! Many projects tag their releases on side branches, so the tags among a commit's ancestors are not enough.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use super::git::Git;
use super::history::History;
use crate::base::version;

/// A tag that names a version, such as `jq-1.7rc1`.
struct Tag {
    name: String,
    /// Only the tags of one series are in order. `v1.2` and `1.3` share one, and `r131` or `python-2.0` has another.
    series: (String, bool),
    /// The numbers, joined by dots.
    numbers: String,
    /// What follows the numbers.
    suffix: String,
}

impl Tag {
    fn parse(name: &str) -> Option<Self> {
        static VERSION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^((?:[A-Za-z][\w+/-]*?)?)([0-9]+(?:[._][0-9]+)+)(.*)$|^([vVrR]?)([0-9]+)()$").unwrap()
        });
        let (_, [prefix, numbers, suffix]) = VERSION.captures(name)?.extract();
        let prefix = prefix.to_ascii_lowercase().trim_end_matches('v').to_owned();
        let is_date = numbers.bytes().take_while(u8::is_ascii_digit).count() >= 4;
        Some(Self {
            name: name.to_owned(),
            series: (prefix, is_date),
            numbers: numbers.replace('_', "."),
            suffix: suffix.to_owned(),
        })
    }

    /// Returns how this compares with the plain release of its numbers. Most suffixes mark a candidate.
    fn stage(&self) -> Ordering {
        static PATCH: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)^(?:[a-z]|[._-]?(?:p|pl|patch|post)[0-9]+)$").unwrap());
        if self.suffix.is_empty() {
            Ordering::Equal
        } else if PATCH.is_match(&self.suffix) {
            Ordering::Greater
        } else {
            Ordering::Less
        }
    }

    fn compare(&self, other: &Self) -> Ordering {
        version::compare(&self.numbers, &other.numbers)
            .then_with(|| self.stage().cmp(&other.stage()))
            .then_with(|| version::compare(&self.suffix, &other.suffix))
    }
}

#[derive(Clone)]
struct Release {
    tag: Rc<Tag>,
    /// The position of the commit from which it counts.
    since: usize,
}

impl Release {
    /// Returns the higher of two releases of one series, and otherwise the more recent.
    fn later(self, other: Self) -> Self {
        let by_number = self.tag.compare(&other.tag);
        let by_time = self.since.cmp(&other.since);
        let order = if self.tag.series == other.tag.series {
            by_number.then(by_time)
        } else {
            by_time.then(by_number)
        };
        if order.is_lt() { other } else { self }
    }
}

/// The version of each commit of a history.
pub struct Versions(Vec<Option<Release>>);

impl Versions {
    pub fn of(git: &Git, history: &History) -> Result<Self> {
        let tags = version_tags(git)?;
        let side_commits = side_commits(git, history)?;
        let mut forked_at = HashMap::<usize, Vec<Release>>::new();
        for (id, tag) in &tags {
            if let Some(&Fork::At(since)) = side_commits.get(id) {
                let tag = tag.clone();
                forked_at.entry(since).or_default().push(Release { tag, since });
            }
        }

        let mut versions = Vec::new();
        // This is what each commit passes on to its children.
        let mut passed_on = Vec::<Option<Release>>::new();
        for (since, commit) in history.commits.iter().enumerate() {
            let of_parents = commit.parents.iter().filter_map(|&parent| passed_on[parent].clone());
            let inherited = of_parents.reduce(Release::later);
            let own = tags.get(&commit.id).cloned().map(|tag| Release { tag, since });
            let is_tagged = own.is_some();
            // On a release's own branch, the tags that are still to come do not count.
            let reached = if is_tagged && side_commits.contains_key(&commit.id) {
                own
            } else {
                inherited.into_iter().chain(own).reduce(Release::later)
            };
            let forked = forked_at.remove(&since).unwrap_or_default();
            let latest = reached.clone().into_iter().chain(forked).reduce(Release::later);
            versions.push(if is_tagged { reached } else { latest.clone() });
            passed_on.push(latest);
        }
        Ok(Self(versions))
    }

    /// Returns the version of the commit at a position, or an empty string before the first release.
    pub fn at(&self, position: usize) -> &str {
        self.0[position].as_ref().map_or("", |release| &release.tag.name)
    }
}

/// Where a commit's branch left the history of `HEAD`, from the earliest to the latest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fork {
    Unrelated,
    At(usize),
    /// It is past the commits that were asked about, or continues `HEAD` itself, as it does for an old checkout.
    Later,
}

/// Returns the commits that tags lead to and `HEAD` does not, by id, each with where its branch forked.
fn side_commits(git: &Git, history: &History) -> Result<HashMap<String, Fork>> {
    let mut forks = HashMap::<String, Fork>::new();
    let Some(head) = git.commit_id("HEAD") else {
        return Ok(forks);
    };
    let listing = ["rev-list", "--parents", "--topo-order", "--reverse", "--tags"];
    for line in git.lines(&[&listing[..], &["--not", &head, "--"]].concat())? {
        let mut ids = line.split(' ');
        let id = ids.next().unwrap_or_default();
        let fork_of = |parent: &str| match (forks.get(parent), history.position(parent)) {
            (Some(&fork), _) => fork,
            (None, Some(position)) if parent != head => Fork::At(position),
            (None, _) => Fork::Later,
        };
        let fork = ids.map(fork_of).max().unwrap_or(Fork::Unrelated);
        forks.insert(id.to_owned(), fork);
    }
    Ok(forks)
}

/// Returns the highest version tag of each commit that has one, by its id.
fn version_tags(git: &Git) -> Result<BTreeMap<String, Rc<Tag>>> {
    let format = "--format=%(refname:strip=2) %(objectname) %(*objectname)";
    let mut tags = BTreeMap::<String, Rc<Tag>>::new();
    for line in git.lines(&["for-each-ref", format, "refs/tags"])? {
        let [name, .., commit] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            continue;
        };
        if let Some(tag) = Tag::parse(name)
            && tags.get(commit).is_none_or(|known| tag.compare(known).is_gt())
        {
            tags.insert(commit.to_owned(), tag.into());
        }
    }
    Ok(tags)
}

#[cfg(test)]
mod tests {
    use super::Tag;

    #[test]
    fn a_version_tag_is_told_from_others() {
        let versions = "v1 r56 7.0.15 jq-1.7rc1 curl-8_4_0 v1.5.7-kernel release/2.0 libxml2.9.1";
        assert!(versions.split(' ').all(|name| Tag::parse(name).is_some()));
        let others = "nightly latest before-utf8 pr-12 sha256";
        assert!(others.split(' ').all(|name| Tag::parse(name).is_none()));
    }

    #[test]
    fn a_release_comes_after_its_candidates_and_before_its_patches() {
        let ascending = "v0.0.29 1.9 v1.10-alpha0 v1.10-rc1 v1.10-rc2 v1.10 1.10a v1_10_1 v2";
        let tags = Vec::from_iter(ascending.split(' ').filter_map(Tag::parse));
        assert_eq!(tags.len(), 9);
        for pair in tags.windows(2) {
            assert!(pair[0].series == pair[1].series && pair[0].compare(&pair[1]).is_lt());
        }
    }
}
