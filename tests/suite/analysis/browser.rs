//! Headless Chromium, driven over its DevTools pipe, so that no port is opened.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::support::eventually;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --no-proxy-server --remote-debugging-pipe";

pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    session: Value,
    calls: u64,
    events: Vec<Value>,
    home: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Self {
        // Chromium's own socket needs a short path.
        let home = tempfile::tempdir_in("/tmp").unwrap();
        let mut command = Command::new("sh");
        command
            .args([
                "-c",
                r#"exec chromium "$@" 3<&0 4>&1 < /dev/null > "$HOME/log" 2>&1"#,
                "sh",
            ])
            .args(FLAGS.split(' '));
        command
            .arg("--host-resolver-rules=MAP * ~NOTFOUND")
            .arg(format!("--user-data-dir={}", home.path().display()));
        if rustix::process::geteuid().is_root() {
            command.arg("--no-sandbox");
        }
        command.envs(["HOME", "TMPDIR"].map(|name| (name, home.path())));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, messages) = channel();
        std::thread::spawn(move || {
            let messages = output
                .split(0)
                .map_while(|message| serde_json::from_slice(&message.ok()?).ok());
            messages.map_while(|message| sender.send(message).ok()).count()
        });
        let mut browser = Self {
            child,
            messages,
            session: Value::Null,
            calls: 0,
            events: Vec::new(),
            home,
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call(
            "Target.attachToTarget",
            json!({"targetId": target["targetId"], "flatten": true}),
        );
        browser.session = attached["sessionId"].clone();
        for domain in ["Page", "Runtime", "Network", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    fn receive(&mut self) -> Value {
        self.messages
            .recv_timeout(Duration::from_secs(300))
            .unwrap_or_else(|error| {
                panic!(
                    "Chromium: {error}\n{}",
                    std::fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
                )
            })
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": parameters});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        // If it has ended, its log says more than the broken pipe.
        let _ = self
            .child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{request}\0").as_bytes());
        loop {
            let message = self.receive();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].clone();
            }
            self.events.push(message);
        }
    }

    pub fn open(&mut self, page: &Path) {
        self.visit(&format!("file://{}", page.display()));
    }

    /// Loads `address`, which must be of another page than the present one.
    pub fn visit(&mut self, address: &str) {
        self.load("Page.navigate", json!({"url": address}));
    }

    pub fn reload(&mut self) {
        self.load("Page.reload", json!({}));
    }

    /// Presses Back, where that leads to another page.
    pub fn return_to_earlier_page(&mut self) {
        let history = self.call("Page.getNavigationHistory", json!({}));
        let earlier = &history["entries"][history["currentIndex"].as_u64().unwrap() as usize - 1];
        self.load("Page.navigateToHistoryEntry", json!({"entryId": earlier["id"]}));
    }

    fn load(&mut self, method: &str, parameters: Value) {
        let earlier_events = self.events.len();
        self.call(method, parameters);
        let has_arrived = |event: &Value| event["method"] == "Page.frameNavigated";
        while !self.events[earlier_events..].iter().any(has_arrived) {
            let event = self.receive();
            self.events.push(event);
        }
        self.wait_for("document.readyState == 'complete'");
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let answer = self.call(
            "Runtime.evaluate",
            json!({"expression": expression, "returnByValue": true}),
        );
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].clone()
    }

    pub fn wait_for(&mut self, condition: &str) {
        eventually(condition, || self.evaluate(condition) == true);
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.evaluate(&format!("document.querySelector({selector:?}).textContent"))
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Returns the text of each element that `selector` finds and that is not hidden.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let shown = format!("[...document.querySelectorAll({selector:?})].filter((it) => it.checkVisibility())");
        serde_json::from_value(self.evaluate(&format!("{shown}.map((it) => it.textContent)"))).unwrap()
    }

    /// Clicks on something that opens a result, and waits until that is shown.
    pub fn open_result(&mut self, selector: &str) {
        self.click(selector);
        self.await_result();
    }

    pub fn await_result(&mut self) {
        self.wait_for("details.open && details.ariaBusy == 'false'");
    }

    pub fn close_result(&mut self) {
        self.click("#close");
        self.wait_for("!details.open && !location.hash.includes('result=')");
    }

    pub fn click(&mut self, selector: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).click()"));
    }

    pub fn enter(&mut self, selector: &str, value: &str) {
        let field = format!("document.querySelector({selector:?})");
        self.evaluate(&format!(
            "{field}.value = {value:?}; {field}.dispatchEvent(new Event('input'))"
        ));
    }

    /// Fails after an exception, a breach of the page's policy, or a request for anything but the pages that were opened.
    pub fn assert_no_complaints(&self) {
        let is_complaint = |event: &&Value| match event["method"].as_str().unwrap_or_default() {
            "Runtime.exceptionThrown" => true,
            "Log.entryAdded" => event["params"]["entry"]["level"] == "error",
            "Network.requestWillBeSent" => {
                let url = event["params"]["request"]["url"].as_str().unwrap();
                !(url.starts_with("data:") || (url.starts_with("file:") && url.ends_with(".html")))
            }
            _ => false,
        };
        let complaints = Vec::from_iter(self.events.iter().filter(is_complaint));
        assert!(complaints.is_empty(), "{complaints:?}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}
