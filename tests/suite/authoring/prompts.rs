//! `prompts`, predictions that hold a whole answer, and the example that joins them.

use std::process::Command;

use serde_json::{Value, json};

use super::CHECKOUT;
use crate::collect::rows;
use crate::project::{Benchmark, FIX, Project, column};
use crate::server::{Reply, Server};
use crate::support::{BINARY, Ran, has_program};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(()); prompts_show_the_base_alone_within_their_limit, a_patch_is_taken_from_a_whole_answer);
    tests!(suite, has_program("python3", "Python is not installed"); the_example_goes_from_prompt_to_verdict);
}

fn prompts_show_the_base_alone_within_their_limit() {
    let filler = "int add_offset(int a); // The offset is added.\n".repeat(100);
    let project = Project::with(&[
        ("tools/plot.py", "def drawHistogram():\n    pass\n"),
        ("src/queue.cpp", "void Queue::drain() {}\n"),
        ("tests/plot.py", "drawHistogram()\n"),
        ("long.c", &filler),
    ]);
    let place = &project.place;
    let row = |number: u32, statement: &str, edit: &str| {
        let mut row = project.row(Benchmark::SweBenchC);
        row["instance_id"] = format!("acme__calc-{number}").into();
        row["problem_statement"] = statement.into();
        row["patch"] = project.patch(edit).into();
        row["hints_text"] = "a secret".into();
        row
    };
    let mut dataset = [
        row(
            1,
            "add ignores the offset",
            &format!("{FIX}; echo secret > README; echo secret > new.c"),
        ),
        row(2, "The histogram is empty", "echo secret >> tools/plot.py"),
        row(
            3,
            "Queues do not drain",
            "echo secret | tee -a src/queue.cpp >> stamp.c",
        ),
        row(4, "Nothing resembles these", "echo secret >> stamp.c"),
    ];
    dataset[0]["interface"] = "int twice(int);".into();
    place.write(
        "rows.jsonl",
        dataset.iter().map(|row| format!("{row}\n")).collect::<String>(),
    );
    place
        .host("cd repos/acme/calc; echo 'secret histogram' | tee -a calc.c > later.c; git add .; git commit -qm later");
    let prompts = |flags: &[&str]| {
        let ran = place.run(&[&["prompts", "rows.jsonl", "--repos", "repos", "-o", "out.jsonl"], flags].concat());
        let ran = ran.expect(0);
        let written = rows(place, "out.jsonl");
        assert!(column(&written, "text").iter().all(|text| !text.contains("secret")));
        (ran, written)
    };
    let files = |rows: &[Value]| Value::from_iter(rows.iter().map(|row| row["text_files"].clone()));

    let (_, written) = prompts(&["--source", "oracle"]);
    assert_eq!(
        files(&written),
        json!([["calc.c"], ["tools/plot.py"], ["src/queue.cpp", "stamp.c"], ["stamp.c"]])
    );
    let text = written[0]["text"].as_str().unwrap();
    for part in [
        "add ignores the offset",
        "int twice(int);",
        "\"README\"",
        "\n7     return a - b",
    ] {
        assert!(text.contains(part), "{text}");
    }
    assert_eq!(written[0]["FAIL_TO_PASS"], dataset[0]["FAIL_TO_PASS"]);

    let (ran, written) = prompts(&["--source", "bm25"]);
    ran.saying("over 4 rows: mean 62.5%, all 50.0%, any 75.0%");
    assert_eq!(written[0]["text_files"][0], "long.c");
    assert!(!files(&written).to_string().contains("tests/"));
    assert_eq!(written[1]["text_files"][0], "tools/plot.py");

    let (_, written) = prompts(&["--source", "bm25", "--max-tokens", "600"]);
    let tokens = tiktoken_rs::cl100k_base_singleton().encode_ordinary(written[0]["text"].as_str().unwrap());
    assert!(written[0]["text_tokens"] == tokens.len() && tokens.len() <= 600);
    let chosen = written[0]["text_files"].to_string();
    assert!(chosen.contains("calc.c") && !chosen.contains("long.c"));

    place.write("rows.jsonl", format!("{}\n", project.row(Benchmark::SweBenchC)));
    place
        .run(&[
            "prompts",
            "rows.jsonl",
            "--repos",
            "repos",
            "--source",
            "oracle",
            "-o",
            "out.jsonl",
        ])
        .expect(2)
        .saying("rows.jsonl:1: has no `problem_statement`");
}

fn a_patch_is_taken_from_a_whole_answer() {
    let project = Project::new();
    let arguments = project.arguments(&project.row(Benchmark::SweBenchC), &[]);
    let fix = project.patch(FIX);
    let predictions = [
        json!({"full_output": format!("It subtracts:\n```c\na - b\n```\nSo:\n```diff\n{fix}```\nDone.")}),
        json!({"full_output": format!("<patch>\n{fix}</patch>"), "model_patch": null}),
        json!({"full_output": "I cannot do that."}),
        json!({"full_output": format!("<patch>\n{fix}</patch>"), "model_patch": ""}),
    ];
    let line = |mut prediction: Value| {
        prediction["instance_id"] = "acme__calc-7".into();
        format!("{prediction}\n")
    };
    project.place.write("patches.jsonl", predictions.map(line).concat());
    assert_eq!(
        column(&project.place.run(&arguments).expect(0).records(), "outcome"),
        ["resolved", "resolved", "patch_failed", "empty_patch"]
    );
}

fn the_example_goes_from_prompt_to_verdict() {
    let project = Project::new();
    let mut row = project.row(Benchmark::Multilingual);
    row["problem_statement"] = "add gives the wrong sum".into();
    project.place.write("rows.jsonl", format!("{row}\n"));
    let answer = format!("The sign is wrong.\n<patch>\n{}</patch>", project.patch(FIX));
    let endpoint = Server::answering(move |_| {
        let choice = json!({"message": {"role": "assistant", "content": answer}});
        Reply::new(200, json!({"choices": [choice]}).to_string())
    });
    let mut example = Command::new(format!("{CHECKOUT}/examples/baseline/ask.py"));
    example
        .args(["rows.jsonl", "acme__calc-7", "--repos", "repos", "--model", "tiny"])
        .args(["--base-url", &format!("{}/v1", endpoint.url)])
        .current_dir(project.place.path(""))
        .env("PROOFBOX", &*BINARY)
        .env("PROOFBOX_STORE", &project.place.store)
        .env("PROOFBOX_SCRATCH", &project.place.scratch)
        .env("OPENAI_API_KEY", "made-up")
        .env("no_proxy", "127.0.0.1");
    Ran::of(&mut example).expect(0).saying("1 of 1 resolved");
    let [request] = &endpoint.take_whole_requests()[..] else {
        panic!("there should be one request")
    };
    assert_eq!(request.path, "/v1/chat/completions");
    assert_eq!(request.header("authorization"), Some("Bearer made-up"));
    let body: Value = serde_json::from_str(&request.body).unwrap();
    assert!(
        body["model"] == "tiny"
            && body["messages"][0]["content"]
                .as_str()
                .unwrap()
                .contains("return a - b")
    );
}
