//! The commands and parsers of SWE-bench 4's Python projects. Its rows have neither, so its harness keeps them in tables.

use super::instance::Instance;
use crate::base::text::shell_quote;
use crate::base::version;
use crate::dataset::diff;
use crate::testlog::Parser;

const EDITABLE_INSTALL: &str = "python -m pip install -e .";
/// The endings of files in a test patch that are not named to the runner. The harness has `csv` without its dot too.
const DATA_FILES: [&str; 11] = [
    ".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml",
];
const OLD_DJANGO_LOCALE: &str = "\
export LANG=en_US.UTF-8
export LC_ALL=en_US.UTF-8
export PYTHONIOENCODING=utf8
export LANGUAGE=en_US:en
";
const DJANGO_3_LOCALE: &str = "\
sed -i '/en_US.UTF-8/s/^# //g' /etc/locale.gen && locale-gen
export LANG=en_US.UTF-8
export LANGUAGE=en_US:en
export LC_ALL=en_US.UTF-8
";

pub struct Project {
    parser: &'static str,
    set_up: &'static str,
    install: &'static str,
    test: &'static str,
}

impl Project {
    /// Returns `None` if the instance is not of one of the harness's Python projects.
    pub fn of(instance: &Instance) -> Option<Self> {
        let release = instance.version.trim_start_matches('v');
        let is_before = |bound| version::compare(release, bound).is_lt();
        let mut project = Self {
            parser: "pytest",
            set_up: "",
            install: EDITABLE_INSTALL,
            test: "pytest -rA",
        };
        match &*instance.repo.to_lowercase() {
            "astropy/astropy" => {
                project.parser = "pytest-v2-swe-bench-4";
                project.install = "python -m pip install -e .[test] --verbose";
                if is_before("3") {
                    project.test = "pytest -rA -vv -o console_output_style=classic --tb=no";
                }
            }
            "django/django" => {
                project.parser = "django";
                if !is_before("1.7") && is_before("4") {
                    project.set_up = if is_before("3") {
                        OLD_DJANGO_LOCALE
                    } else {
                        DJANGO_3_LOCALE
                    };
                }
                if is_before("3") {
                    project.install = "python setup.py install";
                }
                project.test = match release {
                    "1.9" => "./tests/runtests.py --verbosity 2",
                    _ => "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1",
                };
            }
            "matplotlib/matplotlib" => {
                project.parser = "matplotlib";
                if is_before("3") {
                    project.install = "python setup.py build; python setup.py install";
                } else if !is_before("3.8") {
                    project.install = r#"python -m pip install --no-build-isolation -e ".[dev]""#;
                }
            }
            "mwaskom/seaborn" => {
                project.parser = "seaborn";
                project.test = "pytest --no-header -rA";
                if !is_before("0.12") {
                    project.install = "python -m pip install -e .[dev]";
                }
            }
            "psf/requests" => {
                project.parser = "pytest-options";
                project.install = "python -m pip install .";
            }
            "scikit-learn/scikit-learn" => {
                project.parser = "pytest-v2-swe-bench-4";
                project.install = "python -m pip install -v --no-use-pep517 --no-build-isolation -e .";
            }
            "sphinx-doc/sphinx" => {
                project.parser = "pytest-v2-swe-bench-4";
                project.install = "python -m pip install -e .[test]";
                project.test = "tox --current-env -epy39 -v --";
            }
            "sympy/sympy" => {
                project.parser = "sympy";
                project.test = "PYTHONWARNINGS='ignore::UserWarning,ignore::SyntaxWarning' bin/test -C --verbose";
            }
            "marshmallow-code/marshmallow" => project.install = "python -m pip install -e '.[dev]'",
            "pvlib/pvlib-python" => project.install = "python -m pip install -e .[all]",
            "pydicom/pydicom" | "pylint-dev/pylint" => project.parser = "pytest-options",
            "pallets/flask" | "pydata/xarray" | "pylint-dev/astroid" | "pytest-dev/pytest" | "pyvista/pyvista"
            | "sqlfluff/sqlfluff" => {}
            _ => return None,
        }
        Some(project)
    }

    pub fn parser(&self) -> Parser {
        Parser::builtin(self.parser)
    }

    /// Returns the script that the harness would run, but with file names quoted for the shell.
    pub fn script(&self, instance: &Instance) -> String {
        let mut existing_files = Vec::new();
        let mut test_command = vec![self.test.to_owned()];
        for section in diff::sections(instance.test_patch.as_bytes()) {
            let section = String::from_utf8_lossy(section);
            let header = section
                .lines()
                .next()
                .and_then(|line| line.strip_prefix("diff --git a/"));
            let Some((before, after)) = header.and_then(|names| names.rsplit_once(" b/")) else {
                continue;
            };
            if !diff::head(&section).contains("\nnew file mode ") {
                existing_files.push(shell_quote(before));
            }
            if !DATA_FILES.iter().any(|ending| after.ends_with(ending)) {
                test_command.push(shell_quote(&self.name_for_the_runner(after)));
            }
        }
        format!(
            include_str!("swe_bench_4_python.sh"),
            set_up = self.set_up,
            base = instance.base_commit,
            install = self.install,
            reset = format!("git checkout {} {}", instance.base_commit, existing_files.join(" ")),
            test_patch = instance.test_patch,
            tests = test_command.join(" "),
        )
    }

    /// Django's runner wants `tests/a/b.py` as `a.b`. The others take the path.
    fn name_for_the_runner(&self, file: &str) -> String {
        if self.parser != "django" {
            return file.to_owned();
        }
        let name = file.strip_suffix(".py").unwrap_or(file);
        name.strip_prefix("tests/").unwrap_or(name).replace('/', ".")
    }
}
