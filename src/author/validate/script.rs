//! A recipe's commands as the `eval_script` that SWE-bench 5 wants.

use std::fmt::Write;

use crate::base::digest::Digest;
use crate::base::text::shell_quote;
use crate::benchmark::markers::{TESTS_END, TESTS_START};
use crate::environment::Steps;
use crate::grade::Plan;

/// SWE-bench's name for the plan's parser if it has one, and else ours.
pub fn log_parser(plan: &Plan) -> String {
    let theirs = plan.procedure.parser.swe_bench_names().first().copied();
    theirs.unwrap_or(plan.procedure.parser.name()).to_owned()
}

pub fn eval_script(plan: &Plan) -> String {
    let (instance, Steps::Commands { build, test }) = (plan.instance, &plan.procedure.steps) else {
        return plan.procedure.as_script();
    };
    let files = plan.procedure.quoted_test_files();
    let mut script = format!(
        "#!/bin/bash\nset -uxo pipefail\ncd {}\nset -- {files}\n",
        plan.procedure.directory.display()
    );
    if !instance.test_patch.trim().is_empty() {
        let (base, end) = (
            &instance.base_commit,
            format!("EOF_{}", &Digest::of(&instance.test_patch).hex()[..16]),
        );
        let _ = writeln!(
            script,
            "for file; do git --literal-pathspecs checkout -q {base} -- \"$file\" 2> /dev/null || rm -f -- \"$file\"; done\n\
             git apply --whitespace=nowarn - <<'{end}'\n{}\n{end}",
            instance.test_patch
        );
    }
    let in_a_shell = |command| format!("bash -o pipefail -c {} bash \"$@\"", shell_quote(command));
    script.extend(build.iter().map(|command| format!("{} || exit\n", in_a_shell(command))));
    // The trace would put the command's own text among the results.
    script + &format!(": '{TESTS_START}'\n(set +x; {})\n: '{TESTS_END}'\n", in_a_shell(test))
}
