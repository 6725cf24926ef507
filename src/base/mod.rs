//! Small tools that know nothing of sandboxes or benchmarks.

pub mod backoff;
pub mod cancel;
pub mod cleanup;
pub mod compression;
pub mod digest;
pub mod download;
pub mod error;
pub mod log;
pub mod notice;
pub mod offline;
pub mod parallel;
pub mod text;
pub mod units;
pub mod version;

/// Returns settings with which a property test runs the same cases every time.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
