//! One set of a recipe's settings, and the rows that it is for.

use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize};

use super::parsers::Cases;
use crate::base::{units, version};
use crate::benchmark::{Dialect, Instance};
use crate::rootfs::{Compiler, Downloads, PackageName, Rootfs, WrittenDownload};
use crate::testlog::Parser;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default)]
    when: Condition,
    /// A shipped root filesystem, or a definition's path from the recipe.
    pub rootfs: Option<String>,
    /// Debian's GCC of another version, like gcc-11.
    #[schemars(with = "Option<String>")]
    pub compiler: Option<Compiler>,
    /// The GCC that the benchmark uses, where Debian lacks it. It is only recorded.
    #[schemars(with = "Option<String>")]
    benchmark_compiler: Option<Compiler>,
    /// Debian packages to add.
    #[schemars(with = "Option<Vec<String>>")]
    pub packages: Option<Vec<PackageName>>,
    /// Globs of the toolchain's programs to remove, because the benchmark's own image lacks them.
    #[serde(default, deserialize_with = "globs")]
    #[schemars(with = "Option<Vec<String>>", !default)]
    pub without_programs: Option<Vec<glob::Pattern>>,
    /// Files to fetch beforehand, into /downloads.
    #[schemars(with = "Option<Vec<WrittenDownload>>")]
    pub downloads: Option<Downloads>,
    /// Globs of the submodules to check out. Without it, all.
    #[serde(default, deserialize_with = "globs")]
    #[schemars(with = "Option<Vec<String>>", !default)]
    pub submodules: Option<Vec<glob::Pattern>>,
    /// Who builds and tests, as NAME or UID, with an optional :GROUP.
    pub user: Option<String>,
    /// Commands; the first failure ends the job.
    pub build: Option<Vec<String>>,
    /// The one command whose output is parsed.
    pub test: Option<String>,
    /// Commands that compile what `test` would, without running it.
    pub test_build: Option<Vec<String>>,
    /// Under --fail-fast, a command that runs just the test patch's files.
    pub test_first: Option<String>,
    /// Globs of the files that run and judge the tests.
    #[serde(default, deserialize_with = "globs")]
    #[schemars(with = "Option<Vec<String>>", !default)]
    pub test_runner: Option<Vec<glob::Pattern>>,
    /// What reads the tests' output.
    pub parser: Option<Parser>,
    pub cases: Option<Cases>,
    /// The one test of the exit-status parser.
    pub test_name: Option<String>,
    /// Under --net host, such jobs take turns.
    pub uses_ports: Option<bool>,
    /// The tests may fail on a crowded machine.
    pub timing_sensitive: Option<bool>,
    /// Seconds.
    pub timeout: Option<std::num::NonZeroU32>,
    /// A size, like 4G.
    #[schemars(with = "Option<String>")]
    pub memory: Option<Size>,
}

/// The compiler that was used and the one that the benchmark uses, named like `gcc-12` where they are known.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Compilers {
    pub used: Option<String>,
    pub benchmark: Option<String>,
}

/// Every part that is given must hold.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Condition {
    #[serde(default, deserialize_with = "in_any_case")]
    #[schemars(!default)]
    dialect: Option<Dialect>,
    collected: Option<bool>,
    versions: Option<Vec<String>>,
    since: Option<String>,
    before: Option<String>,
    first_pull: Option<u64>,
    last_pull: Option<u64>,
}

impl Condition {
    fn holds_for(&self, instance: &Instance) -> bool {
        self.dialect.is_none_or(|dialect| dialect == instance.dialect)
            && self
                .collected
                .is_none_or(|collected| collected == instance.is_collected)
            && self.admits_version(&instance.version)
            && self.admits_pull(instance.pull_number)
    }

    fn admits_version(&self, version: &str) -> bool {
        let is_listed = |versions: &Vec<String>| versions.iter().any(|listed| listed.eq_ignore_ascii_case(version));
        let is_since = |since: &String| version::compare(version, since).is_ge();
        // A row with no version is not known to be old.
        let is_before = |before: &String| !version.is_empty() && version::compare(version, before).is_lt();
        self.versions.as_ref().is_none_or(is_listed)
            && self.since.as_ref().is_none_or(is_since)
            && self.before.as_ref().is_none_or(is_before)
    }

    fn admits_pull(&self, pull: Option<u64>) -> bool {
        match pull {
            Some(pull) => (self.first_pull.unwrap_or(0)..=self.last_pull.unwrap_or(u64::MAX)).contains(&pull),
            None => self.first_pull.is_none() && self.last_pull.is_none(),
        }
    }
}

/// A number of bytes, written like `4G`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        units::parse_size(&text).map(Self)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Glob(glob::Pattern);

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // A patch names its files from the top of the checkout, with nothing in front.
        let path = text.trim().trim_start_matches("./").trim_start_matches('/');
        let pattern = if path.ends_with('/') {
            format!("{path}**")
        } else {
            path.to_owned()
        };
        glob::Pattern::new(&pattern)
            .map(Self)
            .map_err(|error| format!("{text:?} is not a glob: {}", error.msg))
    }
}

pub(super) fn globs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<glob::Pattern>>, D::Error> {
    let globs = Vec::<Glob>::deserialize(deserializer)?;
    Ok(Some(globs.into_iter().map(|glob| glob.0).collect()))
}

fn in_any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    let name = String::deserialize(deserializer)?.trim().to_ascii_lowercase();
    T::deserialize(name.into_deserializer()).map(Some)
}

impl Settings {
    /// Returns the compiler of `rootfs`, which was made for these settings, beside the benchmark's own.
    pub fn compilers(&self, rootfs: &Rootfs) -> Compilers {
        let name = |compiler: Option<Compiler>| compiler.map(|compiler| compiler.to_string());
        Compilers {
            used: name(rootfs.compiler()),
            benchmark: name(self.benchmark_compiler.or(self.compiler)),
        }
    }

    pub(super) fn is_conditional(&self) -> bool {
        self.when != Condition::default()
    }

    pub(super) fn fits(&self, instance: &Instance) -> bool {
        self.when.holds_for(instance)
    }

    /// Takes from `defaults` each setting that is not given.
    pub(super) fn with_defaults(self, defaults: &Self) -> Self {
        let defaults = defaults.clone();
        Self {
            when: self.when,
            rootfs: self.rootfs.or(defaults.rootfs),
            compiler: self.compiler.or(defaults.compiler),
            benchmark_compiler: self.benchmark_compiler.or(defaults.benchmark_compiler),
            packages: self.packages.or(defaults.packages),
            without_programs: self.without_programs.or(defaults.without_programs),
            downloads: self.downloads.or(defaults.downloads),
            submodules: self.submodules.or(defaults.submodules),
            user: self.user.or(defaults.user),
            build: self.build.or(defaults.build),
            test: self.test.or(defaults.test),
            test_build: self.test_build.or(defaults.test_build),
            test_first: self.test_first.or(defaults.test_first),
            test_runner: self.test_runner.or(defaults.test_runner),
            parser: self.parser.or(defaults.parser),
            cases: self.cases.or(defaults.cases),
            test_name: self.test_name.or(defaults.test_name),
            uses_ports: self.uses_ports.or(defaults.uses_ports),
            timing_sensitive: self.timing_sensitive.or(defaults.timing_sensitive),
            timeout: self.timeout.or(defaults.timeout),
            memory: self.memory.or(defaults.memory),
        }
    }
}
