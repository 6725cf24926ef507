//! The table of benchmarks, and the ways to look one up.

use std::borrow::Cow;
use std::sync::LazyLock;

use anyhow::Result;
use clap::builder::PossibleValue;
use serde::{Deserialize, Deserializer};

use super::definition::Benchmark;
use super::dialect::Dialect;
use super::image::{self, ImageNaming};
use super::instance::Instance;
use super::{
    columns, multi_swe_bench, swe_bench_4, swe_bench_5, swe_bench_c, swe_bench_live, swe_rebench_2, swe_smith,
};
use crate::dataset::Row;

/// The first benchmark that recognises a row gets it. SWE-bench 4 takes any row, so it stays last.
const BENCHMARKS: &[&dyn Benchmark] = &[
    &multi_swe_bench::MultiSweBench,
    &swe_bench_5::SweBench5,
    &swe_rebench_2::SweRebench2,
    &swe_bench_live::SweBenchLive,
    &swe_smith::SweSmith,
    &swe_bench_c::SweBenchC,
    &swe_bench_4::SweBench4,
];

static DIALECTS: LazyLock<Vec<Dialect>> = LazyLock::new(|| BENCHMARKS.iter().map(|it| it.dialect()).collect());

pub fn benchmark_of(row: &Row) -> &'static dyn Benchmark {
    let found = BENCHMARKS.iter().find(|benchmark| benchmark.recognises(row));
    *found.expect("the last benchmark takes any row")
}

/// Returns the id of the instance that a row or a prediction is for.
pub fn instance_id(row: &Row) -> Result<String> {
    benchmark_of(row).instance_id(row)
}

/// Reads a row under the rules of `dialect`, or else under those of its own benchmark.
pub fn read_row(id: String, row: &Row, dialect: Option<Dialect>) -> Result<Instance> {
    let mut instance = benchmark_of(row).read_row(id, row)?;
    instance.expected.is_by_case = columns::lists_cases(row)?;
    let Some(chosen) = dialect.filter(|&chosen| chosen != instance.dialect) else {
        return Ok(instance);
    };
    let adopted = chosen.benchmark().adopt(instance);
    adopted.map_err(|why| row.error(format_args!("{why}; leave --dialect out")))
}

impl Dialect {
    pub fn all() -> &'static [Self] {
        &DIALECTS
    }

    /// Returns the dialect of the rows that `proofbox collect` writes.
    pub fn of_collected_rows() -> Self {
        swe_bench_c::SweBenchC.dialect()
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().iter().copied().find(|dialect| dialect.name() == name)
    }

    pub fn benchmark(self) -> &'static dyn Benchmark {
        let found = BENCHMARKS.iter().find(|benchmark| benchmark.dialect() == self);
        *found.expect("every dialect comes from the table")
    }
}

impl Instance {
    pub fn benchmark(&self) -> &'static dyn Benchmark {
        self.dialect.benchmark()
    }

    /// Tells whether `image` is the row's own, or what any benchmark would call this instance's, in any namespace.
    pub fn is_named_by_image(&self, image: &str) -> bool {
        let plain = |name: &str| image::split_name(name).1.to_lowercase().replace("_1776_", "__");
        let given = plain(image);
        let untagged = given.split(':').next().unwrap_or_default();
        let without_image = Self {
            id: self.id.clone(),
            pull_number: self.pull_number,
            ..Self::unlisted(&self.repo, "", "", self.dialect)
        };
        let is_usual_name = |benchmark: &&dyn Benchmark| {
            let usual = plain(&benchmark.image_name(&without_image, &ImageNaming::default()));
            !benchmark.shares_images() && (usual == given || usual == format!("{untagged}:latest"))
        };
        (self.image.as_deref() == Some(image) && !self.benchmark().shares_images())
            || self.id.eq_ignore_ascii_case(untagged)
            || BENCHMARKS.iter().any(is_usual_name)
    }
}

fn names() -> Vec<&'static str> {
    Dialect::all().iter().map(|dialect| dialect.name()).collect()
}

impl<'de> Deserialize<'de> for Dialect {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let unknown = || format!("unknown dialect `{name}`, expected one of {}", names().join(", "));
        Self::named(&name).ok_or_else(|| serde::de::Error::custom(unknown()))
    }
}

impl clap::ValueEnum for Dialect {
    fn value_variants<'a>() -> &'a [Self] {
        Self::all()
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()))
    }
}

impl schemars::JsonSchema for Dialect {
    fn schema_name() -> Cow<'static, str> {
        "Dialect".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "description": "One benchmark's rules for applying, naming and deciding.",
            "type": "string",
            "enum": names(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_named_by_its_row_its_benchmark_and_the_flags() {
        const PUBLISHED: &str = "swebench/sweb.eval.x86_64.a_1776_b-7:latest";
        const LOCAL: &str = "sweb.eval.x86_64.a__b-7:latest";
        #[rustfmt::skip]
        let cases = [
            ("swe-bench-4", None, None, None, PUBLISHED),
            ("swe-bench-4", None, Some("None"), Some("v2"), "sweb.eval.x86_64.a__b-7:v2"),
            ("swe-bench-c", None, None, None, LOCAL),
            ("swe-bench-c", None, Some("me/"), None, "me/sweb.eval.x86_64.a_1776_b-7:latest"),
            ("swe-bench-5", Some(PUBLISHED), Some("localhost:5/x"), None, "localhost:5/x/sweb.eval.x86_64.a_1776_b-7:latest"),
            ("swe-bench-5", Some(PUBLISHED), Some(""), None, LOCAL),
            ("swe-bench-5", Some("me/sweb.eval.x86_64.a__b-7"), None, None, "me/sweb.eval.x86_64.a__b-7"),
            ("swe-bench-5", Some("localhost:5/own__one@sha256:0"), None, Some("v2"), "localhost:5/own__one:v2"),
            ("swe-bench-live", None, None, None, "starryzhang/sweb.eval.x86_64.a_1776_b-7:latest"),
            ("swe-rebench-2", Some("docker.io/v2/a-b:7-c"), Some("me"), Some("v2"), "me/a-b:7-c"),
            ("swe-smith", None, None, None, "swebench/swesmith.x86_64.b"),
            ("multi-swe-bench", None, None, Some("v2"), "mswebench/a_m_b:pr-7"),
            ("multi-swe-bench", None, Some("localhost"), None, "localhost/a_m_b:pr-7"),
        ];
        for (dialect, image, namespace, tag, name) in cases {
            let instance = Instance {
                id: "A__b-7".into(),
                pull_number: Some(7),
                image: image.map(Into::into),
                ..Instance::unlisted("A/b", "", "", Dialect::named(dialect).unwrap())
            };
            let naming = ImageNaming {
                namespace: namespace.map(Into::into),
                tag: tag.map(Into::into),
            };
            assert_eq!(instance.benchmark().image_name(&instance, &naming), name);
        }
    }
}
