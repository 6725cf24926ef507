//! SWE-bench 4's Python rows hold no script and name no parser. Its harness has both in tables, and so have we.

use crate::base::text::shell_quote;
use crate::base::version;
use crate::dataset::{Dialect, Instance, diff};
use crate::grade::script::{END, START};
use crate::testlog::Parser;

const ACTIVATE: &str = "source /opt/miniconda3/bin/activate\nconda activate testbed";
const EDITABLE: &str = "python -m pip install -e .";
const PYTEST: &str = "pytest -rA";
/// Files of a test patch that are not named to the runner. The third has no dot there either.
const DATA: [&str; 11] = [
    ".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml",
];

pub fn parser(instance: &Instance) -> Option<Parser> {
    project(instance).map(|project| project.parser)
}

struct Project {
    parser: Parser,
    set_up: &'static str,
    install: &'static str,
    test: &'static str,
}

fn project(instance: &Instance) -> Option<Project> {
    let number = instance.version.trim_start_matches('v');
    let is_before = |bound| version::compare(number, bound).is_lt();
    let usual = |parser| Project {
        parser,
        set_up: "",
        install: EDITABLE,
        test: PYTEST,
    };
    let installing = |install, parser| Project {
        install,
        ..usual(parser)
    };
    let project = match &*instance.repo.to_lowercase() {
        "astropy/astropy" => Project {
            test: if is_before("3") {
                "pytest -rA -vv -o console_output_style=classic --tb=no"
            } else {
                PYTEST
            },
            ..installing(
                "python -m pip install -e .[test] --verbose",
                Parser::builtin("pytest-v2-swe-bench-4"),
            )
        },
        "django/django" => Project {
            parser: Parser::builtin("django"),
            set_up: match () {
                _ if is_before("1.7") || !is_before("4") => "",
                _ if is_before("3") => {
                    "export LANG=en_US.UTF-8\nexport LC_ALL=en_US.UTF-8\nexport PYTHONIOENCODING=utf8\n\
                     export LANGUAGE=en_US:en\n"
                }
                _ => {
                    "sed -i '/en_US.UTF-8/s/^# //g' /etc/locale.gen && locale-gen\nexport LANG=en_US.UTF-8\n\
                     export LANGUAGE=en_US:en\nexport LC_ALL=en_US.UTF-8\n"
                }
            },
            install: if is_before("3") {
                "python setup.py install"
            } else {
                EDITABLE
            },
            test: match number {
                "1.9" => "./tests/runtests.py --verbosity 2",
                _ => "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1",
            },
        },
        "matplotlib/matplotlib" if is_before("3") => installing(
            "python setup.py build; python setup.py install",
            Parser::builtin("matplotlib"),
        ),
        "matplotlib/matplotlib" if is_before("3.8") => usual(Parser::builtin("matplotlib")),
        "matplotlib/matplotlib" => installing(
            r#"python -m pip install --no-build-isolation -e ".[dev]""#,
            Parser::builtin("matplotlib"),
        ),
        "mwaskom/seaborn" => Project {
            test: "pytest --no-header -rA",
            ..installing(
                if is_before("0.12") {
                    EDITABLE
                } else {
                    "python -m pip install -e .[dev]"
                },
                Parser::builtin("seaborn"),
            )
        },
        "psf/requests" => installing("python -m pip install .", Parser::builtin("pytest-options")),
        "scikit-learn/scikit-learn" => installing(
            "python -m pip install -v --no-use-pep517 --no-build-isolation -e .",
            Parser::builtin("pytest-v2-swe-bench-4"),
        ),
        "sphinx-doc/sphinx" => Project {
            test: "tox --current-env -epy39 -v --",
            ..installing(
                "python -m pip install -e .[test]",
                Parser::builtin("pytest-v2-swe-bench-4"),
            )
        },
        "sympy/sympy" => Project {
            test: "PYTHONWARNINGS='ignore::UserWarning,ignore::SyntaxWarning' bin/test -C --verbose",
            ..usual(Parser::builtin("sympy"))
        },
        "marshmallow-code/marshmallow" => installing("python -m pip install -e '.[dev]'", Parser::builtin("pytest")),
        "pvlib/pvlib-python" => installing("python -m pip install -e .[all]", Parser::builtin("pytest")),
        "pydicom/pydicom" | "pylint-dev/pylint" => usual(Parser::builtin("pytest-options")),
        "pallets/flask" | "pydata/xarray" | "pylint-dev/astroid" | "pytest-dev/pytest" | "pyvista/pyvista"
        | "sqlfluff/sqlfluff" => usual(Parser::builtin("pytest")),
        _ => return None,
    };
    (instance.dialect == Dialect::SweBench4).then_some(project)
}

/// The commands that the harness would run, but with names quoted for the shell.
pub fn script(instance: &Instance) -> Option<String> {
    let Project {
        parser,
        set_up,
        install,
        test,
    } = project(instance)?;
    let Instance {
        base_commit: base,
        test_patch,
        ..
    } = instance;
    let (mut old, mut tests) = (Vec::new(), vec![test.to_owned()]);
    for section in diff::sections(test_patch.as_bytes())
        .into_iter()
        .map(String::from_utf8_lossy)
    {
        let header = section
            .lines()
            .next()
            .and_then(|line| line.strip_prefix("diff --git a/"));
        let Some((before, after)) = header.and_then(|names| names.rsplit_once(" b/")) else {
            continue;
        };
        old.extend((!diff::head(&section).contains("\nnew file mode ")).then(|| shell_quote(before)));
        if !DATA.iter().any(|ending| after.ends_with(ending)) {
            tests.push(shell_quote(&if parser.name() == "django" {
                module(after)
            } else {
                after.to_owned()
            }));
        }
    }
    let (reset, tests) = (format!("git checkout {base} {}", old.join(" ")), tests.join(" "));
    Some(format!(
        "#!/bin/bash\nset -uxo pipefail\n{ACTIVATE}\ncd /testbed\n{set_up}\
         git config --global --add safe.directory /testbed\ncd /testbed\n\
         git status\ngit show\ngit -c core.fileMode=false diff {base}\n{ACTIVATE}\n{install}\n\
         {reset}\ngit apply -v - <<'EOF_114329324912'\n{test_patch}\nEOF_114329324912\n\
         : '{START}'\n{tests}\n: '{END}'\n{reset}\n"
    ))
}

/// `tests/a/b.py` as `a.b`.
fn module(file: &str) -> String {
    let name = file.strip_suffix(".py").unwrap_or(file);
    name.strip_prefix("tests/").unwrap_or(name).replace('/', ".")
}
