//! Choosing packages.
//!
//! One release is consistent in itself, so following dependencies is enough. dpkg checks the result when it installs.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap, VecDeque};

use anyhow::{Context, Result};

use super::index::{Entry, Index};
use super::package::{Package, PackageName};
use crate::base::version;

/// A package that the base already has.
pub struct InstalledPackage {
    pub name: PackageName,
    pub version: String,
}

impl From<&Package> for InstalledPackage {
    fn from(package: &Package) -> Self {
        Self {
            name: package.name.clone(),
            version: package.version.clone(),
        }
    }
}

/// Returns what must be added to `installed` to have `requested`, sorted by name.
///
/// With nothing installed, that includes Debian's essential packages. Recommendations are not followed.
pub fn resolve(index: &Index, requested: &[String], installed: &[InstalledPackage]) -> Result<Vec<Package>> {
    let mut resolver = Resolver::new(index, requested, installed);
    if installed.is_empty() {
        let essential = index.entries.iter().filter(|(_, entry)| entry.package.essential);
        resolver.add_with_dependencies(essential.map(|(name, _)| name), true)?;
    }
    resolver.add_with_dependencies(requested.iter(), false)?;
    Ok(resolver.chosen.into_values().collect())
}

/// Splits a field like `Depends` at its commas. Each clause is one relation, or several with `|` between them.
fn clauses(field: &str) -> impl Iterator<Item = &str> {
    field.split(',').map(str::trim).filter(|clause| !clause.is_empty())
}

/// `name:architecture (operator version)`, of which all but the name is optional.
struct Relation<'a> {
    name: &'a str,
    constraint: Option<Constraint<'a>>,
}

struct Constraint<'a> {
    operator: &'a str,
    version: &'a str,
}

impl<'a> Relation<'a> {
    fn parse(text: &'a str) -> Self {
        let (name, constraint) = text.split_once('(').unwrap_or((text, ""));
        let constraint = constraint.trim().trim_end_matches(')');
        let operator_end = constraint.find(|c| !"<=>".contains(c));
        Self {
            name: name.split(':').next().unwrap_or(name).trim(),
            constraint: operator_end.map(|end| Constraint {
                operator: &constraint[..end],
                version: constraint[end..].trim(),
            }),
        }
    }

    /// Returns whether `version` meets the constraint. A virtual package with no version meets none.
    fn accepts(&self, version: Option<&str>) -> bool {
        let Some(constraint) = &self.constraint else {
            return true;
        };
        version.is_some_and(|version| match version::compare_debian(version, constraint.version) {
            Ordering::Less => constraint.operator.contains('<'),
            Ordering::Equal => constraint.operator.contains('='),
            Ordering::Greater => constraint.operator.contains('>'),
        })
    }
}

/// A package that provides a virtual name, and the version that it gives that name.
struct Provider<'a> {
    entry: &'a Entry,
    version: Option<&'a str>,
}

/// A clause that is still to be met.
struct Need<'a> {
    clause: &'a str,
    /// The package that depends on it, or `None` if it was asked for by name.
    dependent: Option<&'a str>,
}

struct Resolver<'a> {
    index: &'a Index,
    requested: &'a [String],
    /// The providers of each virtual name.
    providers: HashMap<&'a str, Vec<Provider<'a>>>,
    /// The version of each package that is installed or chosen.
    present: HashMap<&'a str, &'a str>,
    chosen: BTreeMap<&'a str, Package>,
}

impl<'a> Resolver<'a> {
    fn new(index: &'a Index, requested: &'a [String], installed: &'a [InstalledPackage]) -> Self {
        let mut providers: HashMap<&str, Vec<Provider>> = HashMap::new();
        for entry in index.entries.values() {
            for provided in clauses(&entry.provides).map(Relation::parse) {
                let version = provided.constraint.map(|constraint| constraint.version);
                providers
                    .entry(provided.name)
                    .or_default()
                    .push(Provider { entry, version });
            }
        }
        let present = installed
            .iter()
            .map(|package| (package.name.as_str(), package.version.as_str()))
            .collect();
        Self {
            index,
            requested,
            providers,
            present,
            chosen: BTreeMap::new(),
        }
    }

    /// Chooses the packages `names` and all that they depend on, and marks each as `essential` or not.
    fn add_with_dependencies(&mut self, names: impl Iterator<Item = &'a String>, essential: bool) -> Result<()> {
        let by_name = |name: &'a String| Need {
            clause: name,
            dependent: None,
        };
        let mut queue: VecDeque<Need> = names.map(by_name).collect();
        while let Some(need) = queue.pop_front() {
            let Some(entry) = self.package_for(&need)? else {
                continue;
            };
            let name = entry.package.name.as_str();
            let package = Package {
                essential,
                ..entry.package.clone()
            };
            self.present.insert(name, &entry.package.version);
            self.chosen.insert(name, package);
            for clause in clauses(&entry.depends) {
                let need = Need {
                    clause,
                    dependent: Some(name),
                };
                // A choice waits until all that has no alternative is known, which often settles it.
                let is_choice = clause.contains('|') || !self.index.entries.contains_key(Relation::parse(clause).name);
                if is_choice {
                    queue.push_back(need);
                } else {
                    queue.push_front(need);
                }
            }
        }
        Ok(())
    }

    /// Returns the package to add for `need`, or `None` if it is met already.
    fn package_for(&self, need: &Need) -> Result<Option<&'a Entry>> {
        let clause = need.clause;
        // A name that the user gave means that very package, if there is one, and not another that provides it.
        if need.dependent.is_none()
            && let Some(entry) = self.index.entries.get(clause)
        {
            let is_present = self.present.contains_key(clause);
            return Ok(if is_present { None } else { Some(entry) });
        }
        let alternatives: Vec<Relation> = clause.split('|').map(Relation::parse).collect();
        if alternatives.iter().any(|relation| self.is_met(relation)) {
            return Ok(None);
        }
        let candidates: Vec<&Entry> = alternatives
            .iter()
            .flat_map(|relation| self.candidates(relation))
            .collect();
        let is_requested = |entry: &Entry| self.requested.iter().any(|name| name == entry.package.name.as_str());
        let best = candidates
            .iter()
            .find(|entry| is_requested(entry))
            .or(candidates.first());
        let best = best.with_context(|| match need.dependent {
            Some(package) => format!("{package} needs {clause}, which the release's chosen components lack"),
            None => format!("the release has no package {clause}; check its spelling with `apt-cache search`, or add the source that has it"),
        })?;
        Ok(Some(best))
    }

    fn providers_of(&self, relation: &Relation) -> impl Iterator<Item = &'a Entry> {
        let providers = self.providers.get(relation.name).into_iter().flatten();
        providers
            .filter(|provider| relation.accepts(provider.version))
            .map(|provider| provider.entry)
    }

    fn is_met(&self, relation: &Relation) -> bool {
        let is_present = |entry: &Entry| self.present.contains_key(entry.package.name.as_str());
        let version = self.present.get(relation.name);
        version.is_some_and(|version| relation.accepts(Some(version))) || self.providers_of(relation).any(is_present)
    }

    /// Returns the packages that would meet `relation`: the one of that name first, then those that provide it.
    fn candidates(&self, relation: &Relation) -> Vec<&'a Entry> {
        let named = self.index.entries.get(relation.name);
        let named = named.filter(|entry| relation.accepts(Some(&entry.package.version)));
        named.into_iter().chain(self.providers_of(relation)).collect()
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

    /// Returns the names of the chosen packages, with `!` after each essential one.
    fn names(index: &Index, requested: &[&str], installed: &[InstalledPackage]) -> Result<Vec<String>> {
        let requested: Vec<String> = requested.iter().map(|name| name.to_string()).collect();
        let show = |package: &Package| {
            let mark = if package.essential { "!" } else { "" };
            format!("{}{mark}", package.name.as_str())
        };
        Ok(resolve(index, &requested, installed)?.iter().map(show).collect())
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
        let installed = |name: &str, version: &str| InstalledPackage {
            name: name.to_owned().try_into().unwrap(),
            version: version.to_owned(),
        };
        let outdated = [installed("lib", "1:1"), installed("new", "1")];
        assert_eq!(names(&index, &["app"], &outdated).unwrap(), ["app", "lib"]);
        for (requested, failure) in [("broken", "broken needs missing"), ("typo", "no package typo")] {
            let error = names(&index, &[requested], &[]).unwrap_err();
            assert!(error.to_string().contains(failure), "{error}");
        }
    }
}
