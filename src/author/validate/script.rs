//! A recipe's commands as the `eval_script` that SWE-bench 5 wants.

use crate::base::digest::Digest;
use crate::base::text::shell_quote;
use crate::benchmark::markers::{TESTS_END, TESTS_START};
use crate::environment::Steps;
use crate::grade::Plan;

/// Returns SWE-bench's name for the plan's parser if it has one, and otherwise ours.
pub fn log_parser(plan: &Plan) -> String {
    let swe_bench_name = plan.procedure.parser.swe_bench_names().first().copied();
    swe_bench_name.unwrap_or(plan.procedure.parser.name()).to_owned()
}

/// Returns a script that applies the test patch, builds, and runs the tests between SWE-bench's markers.
pub fn eval_script(plan: &Plan) -> String {
    let Steps::Commands { build, test } = &plan.procedure.steps else {
        return plan.procedure.as_script();
    };
    let instance = plan.instance;
    let mut script = format!(
        include_str!("prologue.sh.in"),
        directory = plan.procedure.directory.display(),
        test_files = plan.procedure.quoted_test_files(),
    );
    if !instance.test_patch.trim().is_empty() {
        // A patch cannot hold its own digest, so none of its lines can end the here-document.
        let delimiter = format!("EOF_{}", &Digest::of(&instance.test_patch).hex()[..16]);
        script += &format!(
            include_str!("apply_test_patch.sh.in"),
            base_commit = instance.base_commit,
            delimiter = delimiter,
            test_patch = instance.test_patch,
        );
    }
    for command in build {
        script += &format!("{} || exit\n", in_new_shell(command));
    }
    script += &format!(": '{TESTS_START}'\n");
    // Bash's trace would put the command's own text among the results.
    script += &format!("(set +x; {})\n", in_new_shell(test));
    script + &format!(": '{TESTS_END}'\n")
}

fn in_new_shell(command: &str) -> String {
    format!("bash -o pipefail -c {} bash \"$@\"", shell_quote(command))
}
