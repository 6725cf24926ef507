//! Hugging Face ids, against a hub on loopback that sends large files on to a second server, as the real one does.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use sha1::Digest;

use crate::inputs::{Rows, ids};
use crate::server::{Reply, Request, Server};
use crate::support::Ran;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_split_is_fetched_once_and_then_works_offline,
        the_card_and_multi_swe_bench_say_where_the_files_are,
        a_token_opens_a_gated_dataset_and_goes_to_no_other_server,
        a_rate_limit_is_waited_out,
        a_broken_download_is_resumed,
        a_corrupted_download_is_never_used,
        a_mistyped_path_is_not_sent_to_the_hub,
    );
}

const ID: &str = "acme/bench";
const LARGE: &str = "data/test-00000-of-00001.jsonl";

#[derive(Default)]
struct State {
    commit: String,
    /// Those below `data/` are in LFS.
    files: Vec<(String, Vec<u8>)>,
    card: Value,
    token: Option<&'static str>,
    /// Given in turn instead of the right answers.
    hub_faults: VecDeque<Reply>,
    storage_faults: VecDeque<Reply>,
}

struct Hub {
    rows: Rows,
    state: Arc<Mutex<State>>,
    hub: Server,
    storage: Server,
}

impl State {
    fn listing(&self) -> String {
        let sibling = |(path, body): &(String, Vec<u8>)| {
            let git_id = |body: &[u8]| {
                hex::encode(sha1::Sha1::digest(
                    [format!("blob {}\0", body.len()).as_bytes(), body].concat(),
                ))
            };
            let sha256 = hex::encode(sha2::Sha256::digest(body));
            match path.starts_with("data/") {
                true => json!({"rfilename": path, "size": body.len(), "blobId": git_id(sha256.as_bytes()),
                               "lfs": {"sha256": sha256, "size": body.len(), "pointerSize": 130}}),
                false => json!({"rfilename": path, "size": body.len(), "blobId": git_id(body)}),
            }
        };
        json!({"sha": self.commit, "cardData": self.card, "siblings": Vec::from_iter(self.files.iter().map(sibling))})
            .to_string()
    }

    fn file(&self, request: &Request, path: &str) -> Reply {
        let file = self.files.iter().find(|(own, _)| own.replace(' ', "%20") == path);
        file.map_or(Reply::new(404, ""), |(_, body)| Reply::file(request, body))
    }

    fn answer(&self, request: &Request, storage: &str) -> Reply {
        let error = |status, code| Reply::new(status, "").with("X-Error-Code", code);
        let redirect = |status, to: String| Reply::new(status, "").with("Location", &to);
        let token = request
            .header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "));
        match request.path.splitn(7, '/').collect::<Vec<_>>()[1..] {
            ["api", "datasets", "acme", "bench", "revision", revision] if request.query == "blobs=true" => {
                match ["main", "refs%2Fpr%2F1", &self.commit].contains(&revision) {
                    true => Reply::new(200, self.listing()),
                    false => error(404, "RevisionNotFound"),
                }
            }
            ["datasets" | "cache", ..] if self.token.is_some_and(|own| token != Some(own)) => {
                error(if token.is_some() { 403 } else { 401 }, "GatedRepo")
            }
            ["datasets", "acme", "bench", "resolve", commit, path] if commit == self.commit => {
                match path.starts_with("data/") {
                    true => redirect(302, format!("{storage}/{path}?signature=1")),
                    false => redirect(307, format!("/cache/{path}")),
                }
            }
            ["cache", ..] => self.file(request, &request.path["/cache/".len()..]),
            // As after a dataset has moved.
            _ if request.path.contains("SWE-bench/SWE-bench_Multilingual") => {
                let path = request.path.replace("SWE-bench/SWE-bench_Multilingual", ID);
                redirect(307, format!("{path}?{}", request.query))
            }
            _ => error(401, "RepoNotFound"),
        }
    }
}

impl Hub {
    fn new() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let storage = Server::answering(move |request| {
            let mut state = shared.lock().unwrap();
            state
                .storage_faults
                .pop_front()
                .unwrap_or_else(|| state.file(request, &request.path[1..]))
        });
        let shared = state.clone();
        let url = storage.url.clone();
        let hub = Server::answering(move |request| {
            let mut state = shared.lock().unwrap();
            state
                .hub_faults
                .pop_front()
                .unwrap_or_else(|| state.answer(request, &url))
        });
        let hub = Self {
            rows: Rows::new(),
            state,
            hub,
            storage,
        };
        hub.publish('a', &[(LARGE, &[1, 2]), ("dev.jsonl", &[3])]);
        hub
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn publish(&self, commit: char, files: &[(&str, &[u32])]) {
        let mut state = self.state();
        state.commit = commit.to_string().repeat(40);
        state.files = files
            .iter()
            .map(|(path, numbers)| (path.to_string(), self.rows.lines(numbers).into()))
            .collect();
    }

    fn load(&self, arguments: &[&str], variables: &[(&str, &str)]) -> Ran {
        let mut command = self.rows.command(arguments);
        Ran::of(
            command
                .env("HF_ENDPOINT", format!("{}/", self.hub.url))
                .env_remove("HF_HUB_OFFLINE")
                .envs(variables.iter().copied()),
        )
    }

    /// Returns the `Range` of each download of a large file since the last call.
    fn ranges(&self) -> Vec<String> {
        self.storage
            .take_whole_requests()
            .iter()
            .map(|request| request.header("range").unwrap_or("all").into())
            .collect()
    }
}

fn a_split_is_fetched_once_and_then_works_offline() {
    let hub = Hub::new();
    let offline = [("HF_HUB_OFFLINE", "1")];
    let pinned = format!("{ID}@{}", "a".repeat(40));
    hub.load(&[ID], &offline).expect(2).saying("run `proofbox fetch`");
    assert_eq!(ids(hub.load(&[ID], &[]).saying(&pinned)), [1, 2]);
    assert_eq!(ids(hub.load(&[ID, "--split", "dev"], &[])), [3]);
    assert_eq!(ids(hub.load(&["Multilingual"], &[])), [1, 2]);
    assert_eq!(ids(hub.load(&["hf://datasets/acme/bench@refs/pr/1"], &[])), [1, 2]);
    assert_eq!(hub.ranges(), ["all"]);
    hub.hub.take_requests();
    assert_eq!(ids(hub.load(&[ID, "--split", "dev"], &[])), [3]);
    assert_eq!(hub.hub.take_requests(), ["/api/datasets/acme/bench/revision/main"]);

    hub.publish('b', &[(LARGE, &[4])]);
    assert_eq!(ids(hub.load(&[ID], &offline)), [1, 2]);
    assert_eq!(ids(hub.load(&[ID, "--offline", "--repos", "repos"], &[])), [1, 2]);
    assert_eq!(ids(hub.load(&[&pinned], &[])), [1, 2]);
    assert!(hub.hub.take_requests().is_empty());
    assert_eq!(ids(hub.load(&[ID], &[])), [4]);
    hub.state().hub_faults = vec![Reply::new(503, ""); 3].into();
    assert_eq!(
        ids(hub.load(&[ID], &[]).saying("HTTP 503; using what was fetched before")),
        [4]
    );

    hub.load(&[ID, "--split", "train"], &[])
        .expect(2)
        .saying("has no split \"train\"")
        .saying(LARGE);
    hub.load(&["acme/bench@v9"], &[])
        .expect(2)
        .saying("has no such revision");
    hub.load(&["acme/bnech"], &[])
        .expect(2)
        .saying("is no file or folder")
        .saying("missing or private");
    hub.state().hub_faults = [Reply::new(200, "<html>")].into();
    hub.load(&["acme/other"], &[]).expect(1).saying("check HF_ENDPOINT");
}

fn the_card_and_multi_swe_bench_say_where_the_files_are() {
    let hub = Hub::new();
    hub.publish(
        'a',
        &[
            ("c/a__b_dataset.jsonl", &[1]),
            ("cpp/c__d_dataset.jsonl", &[2]),
            ("go/e__f_dataset.jsonl", &[3]),
        ],
    );
    assert_eq!(ids(hub.load(&[ID], &[])), [1, 2]);
    assert_eq!(ids(hub.load(&[ID, "--split", "cpp"], &[])), [2]);
    hub.publish('b', &[("test.jsonl", &[1]), ("new rows/a.jsonl", &[2])]);
    hub.state().card = json!({"configs": [
        {"config_name": "old", "data_files": [{"split": "test", "path": "test.jsonl"}]},
        {"config_name": "default", "data_files": [{"split": "test", "path": "new rows/*"}]},
    ]});
    assert_eq!(ids(hub.load(&[ID], &[])), [2]);
}

fn a_token_opens_a_gated_dataset_and_goes_to_no_other_server() {
    let hub = Hub::new();
    hub.state().token = Some("hf_right");
    let page = format!("ask for access at {}/datasets/acme/bench", hub.hub.url);
    hub.load(&[ID], &[])
        .expect(2)
        .saying("is gated (HTTP 401)")
        .saying(&page)
        .saying("set HF_TOKEN");
    let wrong = hub
        .load(&[ID], &[("HF_TOKEN", "hf_wrong")])
        .expect(2)
        .saying("HTTP 403")
        .saying("your token");
    assert!(!wrong.stderr.contains("hf_wrong"));
    assert_eq!(ids(hub.load(&[ID], &[("HF_TOKEN", "hf_right")])), [1, 2]);
    let stored = hub.storage.take_whole_requests();
    assert_eq!(
        Vec::from_iter(stored.iter().map(|request| request.header("authorization"))),
        [None]
    );
    // A small file is behind a redirect within the hub, which needs the token too.
    hub.rows.place().write("hf/token", "\u{feff}hf_right\r\n");
    assert_eq!(ids(hub.load(&[ID, "--split", "dev"], &[])), [3]);
}

fn a_rate_limit_is_waited_out() {
    let hub = Hub::new();
    let busy = |name, value| Reply::new(429, "").with(name, value);
    hub.state().hub_faults = [busy("Retry-After", "7200")].into();
    hub.load(&[ID], &[]).expect(1).saying("HTTP 429; try again in 7200 s");
    assert_eq!(hub.hub.take_requests().len(), 1);
    hub.state().hub_faults = [busy("RateLimit", "\"api\";r=0;t=1")].into();
    hub.state().storage_faults = [busy("Retry-After", "Thu, 01 Jan 2015 00:00:00 GMT")].into();
    assert_eq!(
        ids(hub.load(&[ID], &[]).saying("waiting 1 s").saying("waiting 0 s")),
        [1, 2]
    );
}

fn a_broken_download_is_resumed() {
    let hub = Hub::new();
    let body = hub.rows.lines(&[1, 2]);
    let range = format!("bytes 100-{}/{}", body.len() - 1, body.len());
    let first = Reply::new(200, &*body);
    let second = Reply::new(206, &body[100..]).with("Content-Range", &range);
    hub.state().storage_faults = [vec![first.cut_at(100), second.cut_at(50)], vec![Reply::new(500, ""); 3]]
        .concat()
        .into();
    hub.load(&[ID], &[]).expect(1).saying("HTTP 500");
    assert_eq!(
        hub.ranges(),
        ["all", "bytes=100-", "bytes=150-", "bytes=150-", "bytes=150-"]
    );
    assert_eq!(ids(hub.load(&[ID], &[])), [1, 2]);
    assert_eq!(hub.ranges(), ["bytes=150-"]);

    // A server may ignore the range.
    hub.publish('b', &[(LARGE, &[3])]);
    let whole = Reply::new(200, hub.rows.lines(&[3]));
    hub.state().storage_faults = [whole.clone().cut_at(100), whole].into();
    assert_eq!(ids(hub.load(&[ID], &[])), [3]);
    assert_eq!(hub.ranges(), ["all", "bytes=100-"]);
}

fn a_corrupted_download_is_never_used() {
    let hub = Hub::new();
    let wrong = Reply::new(200, hub.rows.lines(&[5, 6]));
    hub.state().storage_faults = vec![wrong.clone(); 2].into();
    hub.load(&[ID], &[]).expect(1).saying("does not match its checksum");
    hub.state().storage_faults = [Reply::new(200, hub.rows.lines(&[1, 2, 3]))].into();
    hub.load(&[ID], &[]).expect(1).saying("longer than");
    assert_eq!(ids(hub.load(&[ID], &[])), [1, 2]);

    // Git's id vouches for a small file.
    let listing = Reply::new(200, hub.state().listing());
    hub.state().hub_faults = [listing, Reply::new(200, hub.rows.lines(&[7]))].into();
    assert_eq!(ids(hub.load(&[ID, "--split", "dev"], &[])), [3]);

    let blob = hex::encode(sha2::Sha256::digest(hub.rows.lines(&[1, 2])));
    std::fs::write(hub.rows.place().store.join("blobs").join(blob), hub.rows.lines(&[5, 6])).unwrap();
    hub.load(&[ID], &[("HF_HUB_OFFLINE", "1")])
        .expect(2)
        .saying("run `proofbox fetch`");
    assert_eq!(ids(hub.load(&[ID], &[])), [1, 2]);
}

fn a_mistyped_path_is_not_sent_to_the_hub() {
    let hub = Hub::new();
    for path in [
        "rows.jsonl",
        "rows",
        "dta/rows.JSONL",
        "repos/rows",
        "./a",
        "../a",
        "/nowhere/a",
        "a/b/c",
        "a/b?c",
        "a/b@../c",
    ] {
        hub.load(&[path], &[])
            .expect(2)
            .saying(&format!("{path}: there is no such file or folder"));
    }
    hub.rows.place().write("acme/bench/test.jsonl", hub.rows.lines(&[9]));
    assert_eq!(ids(hub.load(&[ID], &[])), [9]);
    assert!(hub.hub.take_requests().is_empty());
}
