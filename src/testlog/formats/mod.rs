//! The table of log formats.
//!
//! Benchmarks name the same test differently, and their lists hold their own names. One test runner can therefore have
//! several rows.

mod automake;
mod check;
mod cmocka;
mod ctest;
mod django;
mod doctest;
mod googletest;
mod jq;
mod junit;
mod make;
mod meson;
mod micropython;
mod ponyc;
mod pytest;
mod redis;
mod sympy;
mod tap;
mod unity;
mod zstd;

use super::format::Reader::{ExitStatus, Line, Text};
use super::format::{Decoding, Format, Scope, Winner};

/// Of two guessable formats that read a log equally well, the earlier is chosen.
pub static FORMATS: &[Format] = &[
    Format {
        scope: Scope::Cases,
        winner: Winner::Last,
        repeats_names: true,
        ..Format::new("jq", Text(jq::read))
    },
    Format {
        scope: Scope::Cases,
        repeats_names: true,
        ..Format::new("zstd", Text(zstd::read))
    },
    Format {
        scope: Scope::Guessable,
        winner: Winner::Last,
        edges: Some(&automake::EDGES),
        ..Format::new("automake", Line(automake::read))
    },
    Format {
        scope: Scope::Guessable,
        ..Format::new("tap", Line(tap::read))
    },
    Format {
        scope: Scope::Guessable,
        edges: Some(&ctest::EDGES),
        ..Format::new("ctest", Line(ctest::read))
    },
    Format {
        scope: Scope::Guessable,
        ..Format::new("meson", Line(meson::read))
    },
    Format {
        scope: Scope::Guessable,
        ..Format::new("junit", Text(junit::read))
    },
    Format {
        swe_bench_names: &["parse_log_googletest"],
        scope: Scope::Guessable,
        winner: Winner::Last,
        edges: Some(&googletest::EDGES),
        ..Format::new("googletest", Line(googletest::read))
    },
    Format {
        scope: Scope::Guessable,
        ..Format::new("doctest-cases", Text(doctest::read_cases))
    },
    Format {
        scope: Scope::Guessable,
        ..Format::new("check", Line(check::read))
    },
    Format {
        scope: Scope::Guessable,
        edges: Some(&cmocka::EDGES),
        ..Format::new("cmocka", Line(cmocka::read))
    },
    Format {
        scope: Scope::Guessable,
        ..Format::new("unity", Text(unity::read))
    },
    Format {
        swe_bench_names: &["parse_log_redis"],
        scope: Scope::Guessable,
        winner: Winner::Last,
        edges: Some(&redis::EDGES),
        ..Format::new("redis", Line(redis::read_swe_bench))
    },
    Format {
        swe_bench_names: &["parse_log_jq"],
        scope: Scope::Guessable,
        winner: Winner::Last,
        edges: Some(&automake::EDGES),
        ..Format::new("automake-swe-bench", Line(automake::read_swe_bench))
    },
    Format {
        swe_bench_names: &["parse_log_micropython_test"],
        winner: Winner::Last,
        edges: Some(&micropython::EDGES),
        ..Format::new("micropython", Line(micropython::read))
    },
    Format {
        swe_bench_names: &["parse_log_doctest"],
        winner: Winner::Last,
        repeats_names: true,
        ..Format::new("doctest", Text(doctest::read_subcases))
    },
    Format {
        winner: Winner::Last,
        edges: Some(&automake::EDGES),
        ..Format::new("automake-multi-swe-bench", Line(automake::read_multi_swe_bench))
    },
    Format {
        winner: Winner::Last,
        edges: Some(&redis::EDGES),
        ..Format::new("redis-swe-bench-c", Line(redis::read_swe_bench_c))
    },
    Format {
        winner: Winner::Last,
        edges: Some(&redis::EDGES),
        listed_name: redis::without_test_file,
        ..Format::new("redis-multi-swe-bench", Line(redis::read_multi_swe_bench))
    },
    Format {
        winner: Winner::Last,
        edges: Some(&ctest::EDGES),
        ..Format::new("ctest-multi-swe-bench", Line(ctest::read_multi_swe_bench))
    },
    Format {
        repeats_names: true,
        ..Format::new("make-targets", Line(make::read))
    },
    Format::new("exit-status", ExitStatus),
    Format {
        decoding: Decoding::Python,
        winner: Winner::Last,
        ..Format::new("ponyc", Text(ponyc::read))
    },
    Format::python(
        "pytest",
        Line(pytest::read_first_word),
        &[
            "parse_log_pytest",
            "parse_log_astroid",
            "parse_log_flask",
            "parse_log_marshmallow",
            "parse_log_pvlib",
            "parse_log_pyvista",
            "parse_log_sqlfluff",
            "parse_log_xarray",
        ],
    ),
    Format::python(
        "pytest-options",
        Line(pytest::read_with_short_paths),
        &[
            "parse_log_pytest_options",
            "parse_log_pydicom",
            "parse_log_pylint",
            "parse_log_requests",
        ],
    ),
    Format::python(
        "pytest-v2",
        Line(pytest::read_whole_name),
        &[
            "parse_log_pytest_v2",
            "parse_log_astropy",
            "parse_log_scikit",
            "parse_log_sphinx",
        ],
    ),
    Format::python("pytest-v2-swe-bench-4", Line(pytest::read_first_word_in_colour), &[]),
    Format::python("matplotlib", Line(pytest::read_matplotlib), &["parse_log_matplotlib"]),
    Format::python("seaborn", Line(pytest::read_seaborn), &["parse_log_seaborn"]),
    Format::python("django", Text(django::read), &["parse_log_django"]),
    Format::python("sympy", Text(sympy::read), &["parse_log_sympy"]),
];
