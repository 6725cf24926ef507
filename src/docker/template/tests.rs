use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::Template;

fn container() -> Value {
    json!({
        "Id": "0123456789abcdef",
        "State": {"Running": true, "ExitCode": 0, "Status": "running"},
        "Config": {"Env": ["A=1", "B=é"], "Entrypoint": null, "Labels": {"z": "last", "a.b": "first"}},
        "NetworkSettings": {"Ports": {"80/tcp": [{"HostIp": "127.0.0.1", "HostPort": "4000"}]}},
    })
}

fn render(template: &str) -> Result<String, String> {
    Template::parse(template)?.render(&container())
}

#[test]
fn templates_print_what_go_prints() {
    for (template, expected) in [
        ("{{.State.Running}}\t{{ .ID }}", "true\t0123456789abcdef"),
        ("{{json .Config.Env}} {{.Config.Env}}", r#"["A=1","B=é"] [A=1 B=é]"#),
        ("{{.Config.Labels}}{{.Config.Entrypoint}}", "map[a.b:first z:last][]"),
        (
            r#"{{(index (index .NetworkSettings.Ports "80/tcp") 0).HostPort}}"#,
            "4000",
        ),
        (
            r#"{{index .Config.Labels "a.b"}}/{{index .Config.Labels `no`}}/"#,
            "first//",
        ),
        ("{{.Config.Labels.no}}{{if .Config.Labels.no}}!{{end}}", "<no value>"),
        (
            "{{range $k, $v := .Config.Labels}}{{$k}}={{$v}};{{end}}",
            "a.b=first;z=last;",
        ),
        (
            "{{range .Config.Env}}{{println . $.State.ExitCode}}{{end}}",
            "A=1 0\nB=é 0\n",
        ),
        ("{{range .Config.Entrypoint}}x{{else}}none{{end}}", "none"),
        (
            r#"{{if eq .State.Status "exited"}}a{{else if not .State.ExitCode}}b{{else}}c{{end}}"#,
            "b",
        ),
        ("a {{- with .State -}} \n {{.Status | upper}} {{- end}}", "aRUNNING"),
        (
            r#"{{$id := .Id}}{{printf "%.4s|%-3d|%3s|%q}}" $id 1 "x" "y"}}"#,
            r#"0123|1  |  x|"y"}}"#,
        ),
        (
            r#"{{join (split "a:b" ":") "+"}} {{len .Config.Env}} {{or "" 0 "z"}}"#,
            "a+b 2 z",
        ),
    ] {
        assert_eq!(render(template).as_deref(), Ok(expected), "{template}");
    }
}

#[test]
fn mistakes_are_named() {
    let deep = format!("{{{{{}1{}}}}}", "(".repeat(100_000), ")".repeat(100_000));
    let loops = "{{range $.Config.Env}}".repeat(45) + &"{{end}}".repeat(45);
    let doubling = format!("{{{{. {}}}}}", "| json ".repeat(100));
    for (template, words) in [
        ("{{.State", "unclosed action"),
        ("{{.Stat}}", "no entry for key \"Stat\""),
        ("{{yaml .}}", "\"yaml\" not defined"),
        ("{{if .Id}}", "{{end}} is missing"),
        ("{{end}}", "unexpected"),
        ("{{$x}}", "undefined variable"),
        ("{{index .Config.Env 2}}", "out of range"),
        ("{{.Id .Id}}", "non-function"),
        (&deep, "nested more than"),
        (&loops, "too much"),
        (&doubling, "too much"),
    ] {
        let error = render(template).unwrap_err();
        assert!(error.contains(words), "{words:?} is not in {error:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_actions_give_text_or_an_error(
        template in r#"(\{\{(-| |\.|\.Id|\.Config\.Env|\$|\$é|:=|,|\(|\)|\||"%é"|`|1|if |range |else|end|index |printf ){0,6}\}\}|é){0,5}"#,
    ) {
        let _ = render(&template);
    }

    #[test]
    fn a_quoted_string_prints_as_itself(text in ".*") {
        let template = format!("<{{{{{}}}}}>", Value::from(text.as_str()));
        prop_assert_eq!(render(&template), Ok(format!("<{text}>")));
    }
}
