//! The templates of `docker --format`, on any text.

#![no_main]

#[path = "../../src/docker/template/mod.rs"]
mod template;

use serde_json::{Value, json};
use template::Template;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    let value = json!({"Id": "a", "Env": ["A=1", "B=2"], "Labels": {"a": "b"}, "Cmd": null, "Pid": 1});
    let render = |text: &str| Template::parse(text)?.render(&value);

    let rendered = render(&text);
    if !text.contains("{{") {
        assert_eq!(rendered.as_deref(), Ok(&*text));
    }
    let quoted = format!("{{{{{}}}}}", Value::from(&*text));
    assert_eq!(render(&quoted).as_deref(), Ok(&*text));
});
