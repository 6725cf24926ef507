//! Grading on a benchmark's own image, which brings the checkout and all that it needs. See docs/images.md.

pub(super) mod carried;
pub(super) mod checkout;
pub(super) mod pip;
mod swe_bench_4;
mod vet;

pub(super) use vet::Trial;

use super::plan::Steps;
use crate::dataset::{Dialect, Instance};
use crate::recipe::{Recipe, Settings, parser_named};
use crate::rootfs::Rootfs;
use crate::sandbox::Limits;
use crate::testlog::Parser;

/// The official harnesses' words for no namespace.
const NO_NAMESPACE: [&str; 3] = ["", "none", "null"];

/// Which rows are graded on their images, and what those are called.
#[derive(Clone, Default)]
pub struct Images {
    /// All of them; or else only those that have no other description.
    pub always: bool,
    pub namespace: Option<String>,
    pub tag: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct OnImage {
    /// Its name is in no namespace, so it is one that the user has built.
    pub is_unpublished: bool,
    /// Its own script applies the patches, builds and tests.
    pub carries_scripts: bool,
}

impl Images {
    /// Whether `instance` is graded on an image if it has no recipe and the user chose no root filesystem.
    pub(super) fn are_the_default_for(instance: &Instance) -> bool {
        match instance.dialect {
            // `validate` gives a row the name of an image that nobody has built.
            _ if instance.is_collected => false,
            Dialect::SweBench5 => {
                let parser = instance.log_parser.as_deref().and_then(parser_named);
                instance.image.is_some() && parser.is_some_and(|parser| parser.is_for_python())
            }
            _ => swe_bench_4::parser(instance).is_some(),
        }
    }

    pub(super) fn of(&self, instance: &Instance, settings: &Settings) -> Result<(Rootfs, OnImage), String> {
        let name = self.name(instance);
        let rootfs = Rootfs::of_image(&name).map_err(|error| format!("{error:#}"))?;
        let image = OnImage {
            is_unpublished: !name.contains('/'),
            carries_scripts: instance.dialect == Dialect::MultiSweBench,
        };
        Ok((
            rootfs.with_downloads(settings.downloads.clone().unwrap_or_default()),
            image,
        ))
    }

    /// The row's own, or else the benchmark's, with the namespace and the tag that the user chose.
    fn name(&self, instance: &Instance) -> String {
        let chosen = self
            .namespace
            .as_deref()
            .map(|namespace| namespace.trim().trim_end_matches('/'));
        let chosen = chosen.map(|it| Some(it).filter(|it| !NO_NAMESPACE.contains(&&*it.to_ascii_lowercase())));
        let (usual, last_part) = match (&instance.image, instance.dialect) {
            (Some(image), _) => image
                .rsplit_once('/')
                .map_or((None, image.clone()), |(a, b)| (Some(a), b.to_owned())),
            (None, Dialect::MultiSweBench) => {
                let number = instance.pull_number.unwrap_or_default();
                (
                    Some("mswebench"),
                    format!("{}:pr-{number}", instance.repo.replace('/', "_m_").to_lowercase()),
                )
            }
            (None, dialect) => (
                (dialect != Dialect::SweBenchC).then_some("swebench"),
                format!("sweb.eval.x86_64.{}:latest", instance.id.to_lowercase()),
            ),
        };
        // Docker Hub allows no double underscore, so SWE-bench spells an id in two ways.
        let is_spelt_by_rule = last_part.starts_with("sweb.eval.") && (instance.image.is_none() || chosen.is_some());
        let namespace = chosen.unwrap_or(usual);
        let last_part = match namespace {
            _ if !is_spelt_by_rule => last_part,
            Some(_) => last_part.replace("__", "_1776_"),
            None => last_part.replace("_1776_", "__"),
        };
        // Multi-SWE-bench's tag is all that tells its instances apart.
        let last_part = match self
            .tag
            .as_deref()
            .filter(|_| instance.dialect != Dialect::MultiSweBench)
        {
            Some(tag) => format!(
                "{}:{}",
                last_part.split([':', '@']).next().unwrap_or_default(),
                tag.trim()
            ),
            None => last_part,
        };
        namespace.map_or(last_part.clone(), |namespace| format!("{namespace}/{last_part}"))
    }
}

/// For a row that has no script: the benchmark's own way on its image, or `None` if a recipe's commands are that.
pub(super) fn steps_and_parser(
    instance: &Instance,
    recipe: Option<&Recipe>,
    settings: &Settings,
) -> Option<Result<(Steps, Parser), String>> {
    let is_the_users = recipe.is_some_and(Recipe::is_the_users);
    let chosen = settings.parser.clone().filter(|_| is_the_users);
    if instance.dialect == Dialect::MultiSweBench {
        // A shipped recipe's default parser is another benchmark's.
        let shipped = || settings.parser.clone().filter(|_| settings.test.is_some());
        let parser = chosen.or_else(|| carried::parser(instance)).or_else(shipped);
        let unknown = || {
            format!(
                "no parser is known for this row of {}; name a `parser` in a --recipe",
                instance.repo
            )
        };
        return Some(parser.map(|parser| (carried::steps(), parser)).ok_or_else(unknown));
    }
    let parser = swe_bench_4::parser(instance).filter(|_| settings.test.is_none())?;
    Some(Ok((
        Steps::Script(swe_bench_4::script(instance)?),
        chosen.unwrap_or(parser),
    )))
}

/// Whether a row that has no script needs no recipe either, on its image.
pub(super) fn would_do_for(instance: &Instance) -> bool {
    steps_and_parser(instance, None, &Settings::default()).is_some_and(|found| found.is_ok())
}

/// The benchmarks set none but SWE-bench's timeout. ponyc's scripts build LLVM.
pub(super) fn usual_limits(image: OnImage) -> Limits {
    let usual = Limits::default();
    match image.carries_scripts {
        true => Limits {
            timeout: 14400.0,
            memory: 16 << 30,
            disk: 64 << 30,
            ..usual
        },
        false => Limits {
            memory: 8 << 30,
            ..usual
        },
    }
}

/// What runs and judges the tests of a Python project.
pub(super) fn python_runners() -> impl Iterator<Item = glob::Pattern> {
    let globs = ["**/conftest.py", "**/pytest.ini", "**/runtests.py", "bin/test"];
    globs.into_iter().map(|glob| glob::Pattern::new(glob).unwrap())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_named_by_its_row_its_benchmark_and_the_flags() {
        use Dialect::*;
        let published = Some("swebench/sweb.eval.x86_64.a_1776_b-7:latest");
        for (dialect, image, namespace, tag, name) in [
            (
                SweBench4,
                None,
                None,
                None,
                "swebench/sweb.eval.x86_64.a_1776_b-7:latest",
            ),
            (SweBench4, None, Some("None"), Some("v2"), "sweb.eval.x86_64.a__b-7:v2"),
            (SweBenchC, None, None, None, "sweb.eval.x86_64.a__b-7:latest"),
            (
                SweBenchC,
                None,
                Some("me/"),
                None,
                "me/sweb.eval.x86_64.a_1776_b-7:latest",
            ),
            (
                SweBench5,
                published,
                Some("localhost:5/x"),
                None,
                "localhost:5/x/sweb.eval.x86_64.a_1776_b-7:latest",
            ),
            (SweBench5, published, Some(""), None, "sweb.eval.x86_64.a__b-7:latest"),
            (
                SweBench5,
                Some("me/sweb.eval.x86_64.a__b-7"),
                None,
                None,
                "me/sweb.eval.x86_64.a__b-7",
            ),
            (
                SweBench5,
                Some("localhost:5/own__one@sha256:0"),
                None,
                Some("v2"),
                "localhost:5/own__one:v2",
            ),
            (MultiSweBench, None, None, Some("v2"), "mswebench/a_m_b:pr-7"),
            (MultiSweBench, None, Some("localhost"), None, "localhost/a_m_b:pr-7"),
        ] {
            let row = Instance::unlisted("A/b", "", "", dialect);
            let row = Instance {
                id: "A__b-7".into(),
                pull_number: Some(7),
                image: image.map(Into::into),
                ..row
            };
            let images = Images {
                always: true,
                namespace: namespace.map(Into::into),
                tag: tag.map(Into::into),
            };
            assert_eq!(images.name(&row), name);
        }
    }
}
