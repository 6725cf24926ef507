//! Choosing packages. One release is consistent in itself, so following dependencies is enough; dpkg checks the
//! result when it installs.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap, VecDeque};

use anyhow::{Context, Result};

use super::index::{Entry, Index};
use super::lock::Package;
use crate::base::version;

/// `name:arch (operator version)`, of which all but the name is optional.
struct Relation<'a> {
    name: &'a str,
    constraint: Option<(&'a str, &'a str)>,
}

impl<'a> Relation<'a> {
    fn parse(text: &'a str) -> Self {
        let (name, constraint) = text.split_once('(').unwrap_or((text, ""));
        let constraint = constraint.trim().trim_end_matches(')');
        let constraint = constraint
            .find(|c| !"<=>".contains(c))
            .map(|end| (&constraint[..end], constraint[end..].trim()));
        Self {
            name: name.split(':').next().unwrap_or(name).trim(),
            constraint,
        }
    }

    fn accepts(&self, version: Option<&str>) -> bool {
        let Some((operator, bound)) = self.constraint else {
            return true;
        };
        version.is_some_and(|version| match version::compare_debian(version, bound) {
            Ordering::Less => operator.contains('<'),
            Ordering::Equal => operator.contains('='),
            Ordering::Greater => operator.contains('>'),
        })
    }
}

struct Resolver<'a> {
    index: &'a Index,
    /// For each virtual name, its providers and the version that each gives it.
    providers: HashMap<&'a str, Vec<(&'a Entry, Option<&'a str>)>>,
    present: HashMap<&'a str, &'a str>,
    chosen: BTreeMap<&'a str, Package>,
}

/// What must be added to `installed` for `requested`, by name. With nothing installed, that includes what Debian
/// calls essential. Recommendations are not followed.
pub fn resolve(index: &Index, requested: &[String], installed: &[&Package]) -> Result<Vec<Package>> {
    let present = installed
        .iter()
        .map(|package| (package.name.0.as_str(), package.version.as_str()))
        .collect();
    let mut resolver = Resolver {
        index,
        providers: HashMap::new(),
        present,
        chosen: BTreeMap::new(),
    };
    for entry in index.entries.values() {
        for provided in clauses(&entry.provides).map(Relation::parse) {
            resolver
                .providers
                .entry(provided.name)
                .or_default()
                .push((entry, provided.constraint.map(|(_, version)| version)));
        }
    }
    let essential = index
        .entries
        .iter()
        .filter(|(_, entry)| entry.package.essential && installed.is_empty());
    resolver.follow(essential.map(|(name, _)| name.as_str()).collect(), requested, true)?;
    resolver.follow(requested.iter().map(String::as_str).collect(), requested, false)?;
    Ok(resolver.chosen.into_values().collect())
}

fn clauses(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|clause| !clause.is_empty())
}

impl<'a> Resolver<'a> {
    fn follow(&mut self, roots: Vec<&'a str>, requested: &[String], essential: bool) -> Result<()> {
        let mut wanted: VecDeque<(&str, Option<&str>)> = roots.into_iter().map(|root| (root, None)).collect();
        while let Some((clause, needed_by)) = wanted.pop_front() {
            let alternatives: Vec<Relation> = clause.split('|').map(Relation::parse).collect();
            // A name that the user gave means that very package, if there is one, and not a stand-in for it.
            let exact = needed_by.is_none() && self.index.entries.contains_key(clause);
            if if exact {
                self.present.contains_key(clause)
            } else {
                alternatives.iter().any(|relation| self.is_met(relation))
            } {
                continue;
            }
            let candidates: Vec<&Entry> = alternatives
                .iter()
                .flat_map(|relation| self.candidates(relation))
                .collect();
            let preferred = candidates
                .iter()
                .find(|entry| !exact && requested.contains(&entry.package.name.0));
            let entry = *preferred.or(candidates.first()).with_context(|| match needed_by {
                Some(package) => format!("{package} needs {clause}, which the release's chosen components lack"),
                None => {
                    format!("the release has no package {clause}; check its name for this suite, and its component")
                }
            })?;
            let name = entry.package.name.0.as_str();
            self.present.insert(name, &entry.package.version);
            self.chosen.insert(
                name,
                Package {
                    essential,
                    ..entry.package.clone()
                },
            );
            for clause in clauses(&entry.depends) {
                // Choices wait until what has no alternative is known, which often settles them.
                if clause.contains('|') || !self.index.entries.contains_key(Relation::parse(clause).name) {
                    wanted.push_back((clause, Some(name)));
                } else {
                    wanted.push_front((clause, Some(name)));
                }
            }
        }
        Ok(())
    }

    fn providers_of(&self, relation: &Relation) -> impl Iterator<Item = &'a Entry> {
        let providers = self.providers.get(relation.name).into_iter().flatten();
        providers
            .filter(|(_, version)| relation.accepts(*version))
            .map(|(entry, _)| *entry)
    }

    fn is_met(&self, relation: &Relation) -> bool {
        self.present
            .get(relation.name)
            .is_some_and(|version| relation.accepts(Some(version)))
            || self
                .providers_of(relation)
                .any(|entry| self.present.contains_key(entry.package.name.0.as_str()))
    }

    fn candidates(&self, relation: &Relation) -> Vec<&'a Entry> {
        let real = self
            .index
            .entries
            .get(relation.name)
            .filter(|entry| relation.accepts(Some(&entry.package.version)));
        real.into_iter().chain(self.providers_of(relation)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index(packages: &[(&str, &str, &str)]) -> Index {
        let hash = "0".repeat(64);
        let stanza = |(name, version, rest): &(_, _, _)| {
            format!("Package: {name}\nVersion: {version}\nFilename: f\nSize: 1\nSHA256: {hash}\n{rest}\n\n")
        };
        Index::parse(String::new(), &packages.iter().map(stanza).collect::<String>()).unwrap()
    }

    fn names(index: &Index, requested: &[&str], installed: &[&Package]) -> Result<Vec<String>> {
        let chosen = resolve(
            index,
            &requested.iter().map(|name| name.to_string()).collect::<Vec<_>>(),
            installed,
        )?;
        Ok(chosen
            .iter()
            .map(|package| format!("{}{}", package.name.0, if package.essential { "!" } else { "" }))
            .collect())
    }

    #[test]
    fn alternatives_virtual_names_and_versions_are_honoured() {
        let index = index(&[
            ("base", "1", "Essential: yes\nPre-Depends: awk"),
            ("gawk", "1", "Provides: awk"),
            ("mawk", "1", "Provides: awk"),
            ("app", "1", "Depends: old (>= 2) | new:any,\n lib (= 1:2)"),
            ("old", "1", "Description: too old"),
            ("new", "1", "Recommends: gawk"),
            ("lib", "1:2", "Depends: app"),
            ("lib", "9", "Depends: missing"),
            ("broken", "1", "Depends: missing"),
        ]);
        assert_eq!(
            names(&index, &["app", "mawk"], &[]).unwrap(),
            ["app", "base!", "lib", "mawk!", "new"]
        );
        let outdated = Package {
            version: "1:1".into(),
            ..index.entries["lib"].package.clone()
        };
        assert_eq!(
            names(&index, &["app"], &[&outdated, &index.entries["new"].package]).unwrap(),
            ["app", "lib"]
        );
        assert!(
            names(&index, &["broken"], &[])
                .unwrap_err()
                .to_string()
                .contains("broken needs missing")
        );
        assert!(
            names(&index, &["typo"], &[])
                .unwrap_err()
                .to_string()
                .contains("no package typo")
        );
    }
}
