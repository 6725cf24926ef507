//! Recipes: how one project is built and tested, by benchmark and version. The format is in docs/reference/recipes.md.

mod carried;
mod parsers;
mod test_paths;
mod variant;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
pub use parsers::Cases;
use serde::Deserialize;
pub use test_paths::TestPaths;
pub use variant::{Compilers, Settings};

use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text;
use crate::base::text::last_part;
use crate::benchmark::{Adjustment, Instance};
use crate::rootfs::{self, LockFile, Rootfs};

pub const SHIPPED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/recipes.rs"));
const FORMAT: i64 = 1;

/// How one project is built and tested.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "proofbox recipe")]
struct File {
    #[serde(rename = "format")]
    #[schemars(range(min = 1, max = FORMAT))]
    _format: i64,
    /// Each as owner/name. Without any, the recipe is for every row.
    #[serde(default)]
    repos: Vec<String>,
    /// Globs of the files that `collect` puts in the test patch.
    #[serde(default, deserialize_with = "variant::globs")]
    #[schemars(with = "Option<Vec<String>>", !default)]
    test_paths: Option<Vec<glob::Pattern>>,
    #[serde(default)]
    defaults: Settings,
    /// The first that fits a row overrides the defaults.
    #[serde(default, rename = "variant")]
    #[schemars(with = "Vec<Settings>")]
    variants: Vec<toml::Spanned<Settings>>,
}

impl File {
    /// Refuses a `when` in the defaults, and a variant that makes later ones unreachable.
    fn check_conditions(&self, origin: &str, text: &str) -> Result<()> {
        if self.defaults.is_conditional() {
            let line = text::line_at(text, text.find("[defaults]").unwrap_or(0));
            return Err(bad_input!(
                "{origin}:{line}: [defaults] hold for every row; put `when` in a [[variant]]"
            ));
        }
        let all_but_last = &self.variants[..self.variants.len().saturating_sub(1)];
        if let Some(variant) = all_but_last.iter().find(|variant| !variant.get_ref().is_conditional()) {
            let line = text::line_at(text, variant.span().start);
            return Err(bad_input!(
                "{origin}:{line}: this variant fits every row and hides those after it; give it a `when`"
            ));
        }
        Ok(())
    }
}

pub fn json_schema() -> String {
    format!("{:#}\n", schemars::schema_for!(File).as_value())
}

#[derive(Clone)]
pub struct Recipe {
    /// The file, as messages name it.
    pub origin: String,
    pub digest: Digest,
    pub test_paths: TestPaths,
    repos: Vec<String>,
    defaults: Settings,
    variants: Vec<Settings>,
    /// What a `rootfs` given as a path is relative to.
    directory: PathBuf,
    lock_file: LockFile,
    /// The file's name, without its folder.
    name: String,
    text: Arc<str>,
    /// A hash of its settings, whatever their comments and layout.
    meaning: Digest,
    is_the_users: bool,
    /// Whether it may name the host's files. One that only a dataset holds may not.
    is_trusted: bool,
    adjustment: Adjustment,
}

impl Recipe {
    pub fn load(path: &Path) -> Result<Self> {
        let directory = path.parent().unwrap_or(Path::new("")).to_owned();
        Self::parse(
            path.display().to_string(),
            &text::read_settings(path)?,
            directory,
            LockFile::beside(path),
        )
    }

    pub fn shipped() -> Result<Vec<Self>> {
        let load = |(file, text): &(&str, &str)| {
            let lock_file = LockFile::shipped(SHIPPED, file.strip_suffix(".toml")?);
            Some(Self::parse(format!("recipes/{file}"), text, PathBuf::new(), lock_file))
        };
        SHIPPED.iter().filter_map(load).collect()
    }

    fn parse(origin: String, text: &str, directory: PathBuf, lock_file: LockFile) -> Result<Self> {
        let file: File = text::parse_toml(&origin, text, FORMAT)?;
        file.check_conditions(&origin, text)?;
        let variants = file.variants.into_iter().map(toml::Spanned::into_inner).collect();
        let mut meaning = serde_json::to_value(toml::from_str::<toml::Table>(text)?)?;
        meaning.sort_all_objects();
        Ok(Self {
            name: last_part(&origin).to_owned(),
            text: text.into(),
            meaning: Digest::of_json(&meaning),
            is_the_users: matches!(lock_file, LockFile::Path(_)),
            is_trusted: true,
            adjustment: Adjustment::default(),
            origin,
            digest: Digest::of(text),
            test_paths: file.test_paths.map(TestPaths).unwrap_or_default(),
            repos: file.repos,
            defaults: file.defaults,
            variants,
            directory,
            lock_file,
        })
    }

    /// Tells whether the recipe came from `--recipe`, now or when its rows were validated, and is not a shipped one.
    pub fn is_the_users(&self) -> bool {
        self.is_the_users
    }

    /// Tells whether the recipe is for `repo`. One that names no repository is for any.
    pub fn covers(&self, repo: &str) -> bool {
        self.repos.is_empty() || self.repos.iter().any(|known| known.trim().eq_ignore_ascii_case(repo))
    }

    /// Returns the first repository that the recipe names.
    pub fn repo(&self) -> Option<&str> {
        self.repos.first().map(|repo| repo.trim())
    }

    /// Returns the first variant that fits `instance`, with the defaults filled in.
    pub fn settings_for(&self, instance: &Instance) -> Settings {
        let variant = self.variants.iter().find(|variant| variant.fits(instance));
        let mut settings = variant.cloned().unwrap_or_default().with_defaults(&self.defaults);
        if let Some(rootfs) = &self.adjustment.rootfs {
            settings.rootfs = Some(rootfs.clone());
            settings.compiler = None;
        }
        if let Some(command) = &self.adjustment.set_up {
            settings.build.get_or_insert_default().insert(0, command.clone());
        }
        settings
    }

    /// Returns all the settings that some row could get.
    fn all_settings(&self) -> impl Iterator<Item = Settings> {
        let mut variants = self.variants.clone();
        // Unless the last variant fits every row, some rows get just the defaults.
        if variants.last().is_none_or(Settings::is_conditional) {
            variants.push(Settings::default());
        }
        variants
            .into_iter()
            .map(|variant| variant.with_defaults(&self.defaults))
    }

    /// Returns the root filesystem for `settings`, with their packages and downloads added.
    ///
    /// It starts from `chosen`, or else from the recipe's own with the recipe's compiler.
    pub fn rootfs(&self, settings: &Settings, chosen: Option<&Rootfs>) -> Result<Rootfs> {
        let base = match chosen {
            Some(chosen) => chosen.clone(),
            None => self.base(settings)?.with_compiler(settings.compiler, &self.lock_file),
        };
        Ok(self.with_additions(base, settings))
    }

    fn base(&self, settings: &Settings) -> Result<Rootfs> {
        Rootfs::load(settings.rootfs.as_deref().unwrap_or(rootfs::DEFAULT), &self.directory)
            .map_err(|error| bad_input!("{}: {error:#}", self.origin))
    }

    fn with_additions(&self, base: Rootfs, settings: &Settings) -> Rootfs {
        base.with_packages(settings.packages.as_deref().unwrap_or_default(), &self.lock_file)
            .with_downloads(settings.downloads.clone().unwrap_or_default())
    }

    /// Returns every root filesystem that the recipe can make of `base`, each after the one that it is built on.
    pub fn additions_to(&self, base: &Rootfs) -> Result<Vec<Rootfs>> {
        let mut additions = Vec::new();
        for settings in self.all_settings() {
            additions.push(self.with_additions(base.clone(), &settings));
            if self.base(&settings)?.name == base.name {
                let with_compiler = base.clone().with_compiler(settings.compiler, &self.lock_file);
                additions.push(with_compiler.clone());
                additions.push(self.with_additions(with_compiler, &settings));
            }
        }
        let mut seen = std::collections::HashSet::from([base.name.clone()]);
        additions.retain(|addition| seen.insert(addition.name.clone()));
        Ok(additions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rootfs::Builder;
    use crate::store::Store;

    #[test]
    fn every_shipped_package_set_is_locked_on_every_shipped_rootfs() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(Some(dir.path().into()), None).unwrap();
        let builder = Builder::new(&store, Default::default());
        for recipe in Recipe::shipped().unwrap() {
            for base in rootfs::shipped_names().map(|name| Rootfs::load(name, Path::new("")).unwrap()) {
                for rootfs in recipe.additions_to(&base).unwrap() {
                    assert!(
                        builder.is_locked(&rootfs).unwrap(),
                        "{}: run scripts/relock",
                        rootfs.name
                    );
                }
            }
        }
    }

    #[test]
    fn a_chosen_rootfs_keeps_its_own_compiler() {
        let compilers = |lines: &str, chosen: Option<&str>| {
            let text = format!("format = 1\n[defaults]\n{lines}");
            let recipe = Recipe::parse("r".into(), &text, PathBuf::new(), LockFile::Shipped(None)).unwrap();
            let chosen = chosen.map(|name| Rootfs::load(name, Path::new("")).unwrap());
            let rootfs = recipe.rootfs(&recipe.defaults, chosen.as_ref()).unwrap();
            let Compilers { used, benchmark } = recipe.defaults.compilers(&rootfs);
            format!(
                "{} for {} in {}",
                used.unwrap(),
                benchmark.unwrap_or("any".into()),
                rootfs.name
            )
        };
        assert_eq!(
            compilers("packages = ['bc']", None),
            "gcc-12 for any in bookworm-gcc12 + bc"
        );
        assert_eq!(
            compilers("compiler = 'GCC-12'", None),
            "gcc-12 for gcc-12 in bookworm-gcc12"
        );
        assert_eq!(
            compilers("compiler = 'gcc-11'", Some("trixie-gcc14")),
            "gcc-14 for gcc-11 in trixie-gcc14"
        );
        assert_eq!(
            compilers(
                "compiler = 'gcc-11'\nbenchmark_compiler = 'gcc-7'\npackages = ['bc']",
                None
            ),
            "gcc-11 for gcc-7 in bookworm-gcc12 + g++-11, gcc-11 + bc"
        );
    }

    #[test]
    fn the_published_schema_is_current() {
        assert!(
            json_schema() == include_str!("../../docs/recipe.schema.json"),
            "save `proofbox recipe schema` there"
        );
    }

    #[test]
    fn names_read_in_any_case() {
        let text = "format = 1\n[[variant]]\nwhen = { dialect = 'SWE-bench-C' }\nparser = 'Automake'";
        let recipe = Recipe::parse("r".into(), text, PathBuf::new(), LockFile::Shipped(None)).unwrap();
        assert_eq!(
            recipe.variants[0].parser,
            Some(crate::testlog::Parser::builtin("automake"))
        );
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (text, start) in [
            ("format = 1\n[defaults]\nbiuld = []", "r:3: unknown field `biuld`"),
            (
                "format = 1\n[defaults]\n\nparser = \"tip\"",
                "r:4: there is no parser \"tip\"",
            ),
            (
                "format = 1\n[defaults]\nparser = 'jq'",
                "r:3: there is no parser \"jq\"",
            ),
            (
                "format = 1\n[defaults]\nparser = { passed = '(a)' }",
                "r:3: missing field `failed`",
            ),
            (
                "format = 1\n[defaults]\nparser = { passed = 'a', failed = '(b)' }",
                "r:3: \"a\" captures no name",
            ),
            (
                "format = 1\n[defaults]\nparser = { passed = '(', failed = '(b)' }",
                "r:3: \"(\" is not a regular",
            ),
            (
                "format = 1\n[defaults]\nmemory = \"lots\"",
                "r:3: \"lots\" is not a size",
            ),
            (
                "format = 1\n[defaults]\ncompiler = 'clang'",
                "r:3: \"clang\" is not a compiler",
            ),
            (
                "format = 1\n[defaults]\ntest_runner = ['a', 'b[']",
                "r:3: \"b[\" is not a glob",
            ),
            (
                "format = 1\n[defaults]\ndownloads = [{ url = 'a.test/b' }]",
                "r:3: \"a.test/b\" should begin with",
            ),
            (
                "format = 1\n[defaults]\ndownloads = [{ url = 'file:/a', name = '../b' }]",
                "r:3: \"../b\" cannot name",
            ),
            (
                "format = 1\n[defaults]\ndownloads = [{ url = 'file:/a', sha256 = '1' }]",
                "r:3: \"1\" is not a SHA-256",
            ),
            (
                "format = 1\n[defaults]\ndownloads = [{ url = 'file:/a' }, { url = 'file:/b/a?c' }]",
                "r:3: two downloads",
            ),
            (
                "format = 1\n[[variant]]\n[[variant]]",
                "r:2: this variant fits every row",
            ),
            ("format = 2\nnovelty = 1", "r: has format 2"),
            ("repos = []", "r:1: the first line should be `format = 1`"),
        ] {
            let message = Recipe::parse("r".into(), text, PathBuf::new(), LockFile::Shipped(None))
                .err()
                .unwrap()
                .to_string();
            assert!(message.starts_with(start), "{message}");
        }
    }
}
