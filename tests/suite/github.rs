//! `collect` against a loopback server that answers as GitHub's REST API is documented to.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::collect::{HISTORY, rows};
use crate::project::column;
use crate::server::{Reply, Request, Server};
use crate::support::{Place, Ran};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        pull_requests_become_rows_with_their_issues,
        rate_limits_are_waited_out,
        a_pull_request_that_is_withheld_costs_only_its_own_row,
        a_broken_run_resumes_without_asking_again,
        a_relative_link_leads_to_the_next_page,
        a_link_to_another_server_or_an_old_page_is_not_followed,
        a_mistyped_api_address_is_refused,
    );
}

/// A clone, and a stand-in for GitHub whose pages hold two items each.
struct Forge {
    place: Place,
    server: Server,
}

fn day(number: u32) -> String {
    format!("2024-01-{number:02}T00:00:00Z")
}

fn api(place: &Place) -> HashMap<String, Value> {
    let id = |revision: &str| {
        place
            .host(&format!("git -C repos/acme/calc rev-parse {revision}"))
            .trim()
            .to_owned()
    };
    let pull = |number: u32, body: Option<&str>, merge: Option<String>| {
        let merged_at = merge.as_ref().map(|_| day(20));
        json!({"number": number, "title": "A change", "body": body, "created_at": day(12), "merged_at": merged_at, "merge_commit_sha": merge})
    };
    let commits = |messages: &[&str]| -> Value {
        messages
            .iter()
            .map(|message| json!({"commit": {"message": message, "author": {"date": day(10)}}}))
            .collect()
    };
    let comment =
        |body, created, updated| json!({"body": body, "created_at": day(created), "updated_at": day(updated)});
    let comments = [
        comment("early", 1, 1),
        comment("edited later", 2, 15),
        comment("also early", 3, 9),
        comment("a fix is", 11, 11),
    ];
    let pulls = [
        pull(16, Some("Fixes #1"), None),
        pull(15, Some("Fixes #1"), Some("1".repeat(40))),
        pull(14, Some("Fixes #13, closes #404. See #1"), Some(id("main"))),
        pull(13, None, Some(id("main~1"))),
        pull(12, Some("Resolves acme/calc#2"), Some("2".repeat(40))),
        pull(11, Some("Fixes #1 and fixes #2"), Some(id("main~4"))),
    ];
    let answers = [
        ("pulls", json!(pulls)),
        ("pulls/14/commits", commits(&["Unlinked"])),
        ("pulls/13/commits", commits(&["First half", "Second half\n\nCloses #2"])),
        ("pulls/12/commits", commits(&["On a branch"])),
        ("pulls/11/commits", commits(&["wip", "wip", "wip"])),
        (
            "issues/1",
            json!({"title": "Sums are wrong", "body": "2 + 3", "comments": 4}),
        ),
        ("issues/1/comments", json!(comments)),
        ("issues/2", json!({"title": "No body", "body": null, "comments": 0})),
        (
            "issues/13",
            json!({"title": "A change", "body": "", "comments": 0, "pull_request": {}}),
        ),
    ];
    answers
        .into_iter()
        .map(|(path, body)| (format!("/repos/acme/calc/{path}"), body))
        .collect()
}

/// Writes the address of a page for a `Link` header, given the request and the page's number.
type Linker = Box<dyn Fn(&Request, usize) -> String + Send>;

fn absolute_link(request: &Request, page: usize) -> String {
    format!("http://{}{}?page={page}", request.header("host").unwrap(), request.path)
}

fn answer(api: &HashMap<String, Value>, request: &Request, link: &Linker) -> Reply {
    let page = request
        .query
        .split('&')
        .find_map(|pair| pair.strip_prefix("page=")?.parse().ok())
        .unwrap_or(1);
    match api.get(&request.path) {
        _ if request.header("authorization") != Some("Bearer secret") => {
            Reply::new(401, r#"{"message": "Bad credentials"}"#)
        }
        None => Reply::new(404, r#"{"message": "Not Found"}"#),
        Some(Value::Array(all)) => {
            let reply = Reply::new(200, json!(all.chunks(2).nth(page - 1)).to_string());
            let mut links = format!(r#"<{}>; rel="first""#, link(request, 1));
            if all.len() > 2 * page {
                links += &format!(r#", <{}>; rel="next""#, link(request, page + 1));
            }
            reply.with("Link", &links)
        }
        Some(object) => Reply::new(200, object.to_string()),
    }
}

impl Forge {
    /// Starts the server. `alter` gets the number of each request, from 1, and may change the answer to it.
    fn start(alter: impl FnMut(usize, Reply) -> Reply + Send + 'static) -> Self {
        Self::with_links(Box::new(absolute_link), alter)
    }

    fn with_links(link: Linker, mut alter: impl FnMut(usize, Reply) -> Reply + Send + 'static) -> Self {
        let place = Place::new();
        place.host(&format!(
            "{HISTORY}change 'Squashed (#11)' calc.c tests/a.sh
            git checkout -qb topic; change 'On a branch' calc.c tests/a.sh; git checkout -q main
            git merge -q --no-ff topic -m 'Merge pull request #12 from x/topic'
            change 'First half' tests/a.sh; change 'Second half' calc.c; change Unlinked calc.c tests/a.sh"
        ));
        let api = api(&place);
        let mut count = 0;
        let server = Server::answering(move |request| {
            count += 1;
            alter(count, answer(&api, request, &link))
        });
        Self { place, server }
    }

    fn collect(&self, token: &str) -> Ran {
        self.collect_from(&self.server.url, token)
    }

    fn collect_from(&self, api_url: &str, token: &str) -> Ran {
        let mut command =
            self.place
                .command(&["collect", "acme/calc", "--repos", "repos", "-o", "rows.jsonl", "--json"]);
        Ran::of(
            command
                .env("GITHUB_API_URL", api_url)
                .env("GITHUB_TOKEN", token)
                .env("NO_PROXY", "127.0.0.1"),
        )
    }
}

fn pull_requests_become_rows_with_their_issues() {
    let forge = Forge::start(|count, reply| if count == 1 { Reply::new(404, "{}") } else { reply });
    forge.collect("").expect(2).saying("set GITHUB_TOKEN");
    forge
        .collect("stale")
        .expect(2)
        .saying("Bad credentials; check GITHUB_TOKEN");
    let funnel: Value = serde_json::from_str(&forge.collect("secret").expect(0).stdout).unwrap();
    assert_eq!(
        funnel["dropped"],
        json!({"not_merged": 1, "not_in_history": 1, "no_issue": 1})
    );
    let found = rows(&forge.place, "rows.jsonl");
    assert_eq!(
        column(&found, "instance_id"),
        ["acme__calc-13", "acme__calc-12", "acme__calc-11"]
    );
    let bases = forge
        .place
        .host("git -C repos/acme/calc rev-parse main~3 main~4 main~5");
    assert_eq!(column(&found, "base_commit"), Vec::from_iter(bases.lines()));
    let expected = json!({
        "problem_statement": "Sums are wrong\n2 + 3\nNo body\n\n", "hints_text": "early\nalso early\n",
        "issue_numbers": ["1", "2"], "statement_source": "issue", "created_at": day(12),
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(found[2][key], *value, "{key}");
    }
    assert!(
        forge
            .server
            .take_whole_requests()
            .iter()
            .all(|request| request.header("x-github-api-version").is_some())
    );
}

fn a_pull_request_that_is_withheld_costs_only_its_own_row() {
    for status in [422, 451] {
        let mut forge = Forge::start(|_, reply| reply);
        let api = api(&forge.place);
        let link: Linker = Box::new(absolute_link);
        forge.server = Server::answering(move |request| {
            if request.path.ends_with("/pulls/12/commits") {
                return Reply::new(status, "{}");
            }
            answer(&api, request, &link)
        });
        let funnel: Value = serde_json::from_str(&forge.collect("secret").expect(0).stdout).unwrap();
        assert_eq!(funnel["dropped"]["withheld"], 1);
        let found = rows(&forge.place, "rows.jsonl");
        assert_eq!(column(&found, "instance_id"), ["acme__calc-13", "acme__calc-11"]);
    }
}

fn rate_limits_are_waited_out() {
    let early = Arc::new(Mutex::new(Vec::new()));
    let mut not_before = UNIX_EPOCH;
    let too_early = early.clone();
    let forge = Forge::start(move |count, reply| {
        let now = SystemTime::now();
        if now < not_before {
            too_early.lock().unwrap().push(count);
        }
        let reset = now.duration_since(UNIX_EPOCH).unwrap().as_secs() + 1;
        let spent = |reply: Reply| {
            reply
                .with("x-ratelimit-remaining", "0")
                .with("x-ratelimit-reset", &reset.to_string())
        };
        let (reply, until) = match count {
            1 => (
                spent(Reply::new(403, r#"{"message": "API rate limit exceeded"}"#)),
                UNIX_EPOCH + Duration::from_secs(reset),
            ),
            2 => (spent(reply), UNIX_EPOCH + Duration::from_secs(reset)),
            4 => (
                Reply::new(429, "{}").with("retry-after", "1"),
                now + Duration::from_secs(1),
            ),
            6 => (Reply::new(502, ""), now),
            _ => (reply, now),
        };
        not_before = until;
        reply
    });
    assert_eq!(
        forge
            .collect("secret")
            .expect(0)
            .stderr
            .matches("for GitHub's rate limit")
            .count(),
        3
    );
    assert_eq!(rows(&forge.place, "rows.jsonl").len(), 3);
    assert_eq!(*early.lock().unwrap(), [0; 0], "these requests came too early");
}

fn a_broken_run_resumes_without_asking_again() {
    let forge = Forge::start(|count, reply| {
        if count == 8 {
            Reply::new(403, r#"{"message": "No access"}"#)
        } else {
            reply
        }
    });
    forge.collect("secret").expect(2).saying("No access");
    assert!(!forge.place.path("rows.jsonl").exists() && !forge.place.read("rows.jsonl.progress").contains("secret"));
    forge
        .place
        .host(r#"printf '\n{"format":1,"url":"to' >> rows.jsonl.progress"#);
    let asked = || {
        Vec::from_iter(
            forge
                .server
                .take_whole_requests()
                .into_iter()
                .map(|request| (request.path, request.query)),
        )
    };
    // What was not found is asked for again.
    let answered = Vec::from_iter(asked().into_iter().take(7).filter(|(path, _)| !path.ends_with("404")));
    forge.collect("secret").expect(0).saying("resuming: 6 answers");
    assert!(asked().iter().all(|request| !answered.contains(request)));
    let resumed = forge.place.read("rows.jsonl");
    assert!(!forge.place.path("rows.jsonl.progress").exists());
    forge.collect("secret").expect(0);
    assert_eq!(forge.place.read("rows.jsonl"), resumed);
}

fn a_relative_link_leads_to_the_next_page() {
    let links: [Linker; 3] = [
        Box::new(|_, page| format!("?page={page}")),
        Box::new(|request, page| format!("{}?page={page}#top", request.path)),
        // `/repos/acme/calc/pulls` links to `../calc/pulls`.
        Box::new(|request, page| {
            let segments = Vec::from_iter(request.path.split('/'));
            format!("../{}?page={page}", segments[segments.len() - 2..].join("/"))
        }),
    ];
    for link in links {
        let forge = Forge::with_links(link, |_, reply| reply);
        // The server answers 401 to any request without the token.
        forge.collect("secret").expect(0);
        let found = rows(&forge.place, "rows.jsonl");
        assert_eq!(
            column(&found, "instance_id"),
            ["acme__calc-13", "acme__calc-12", "acme__calc-11"]
        );
        assert_eq!(found[2]["hints_text"], "early\nalso early\n");
    }
}

fn a_link_to_another_server_or_an_old_page_is_not_followed() {
    let other = Server::answering(|_| Reply::new(200, "[]"));
    let other_host = other.url.strip_prefix("http://").unwrap();
    for (template, words) in [
        ("http://OTHER/pulls?page=2", "on another server"),
        ("//OTHER/pulls?page=2", "on another server"),
        // What precedes the `@` is a login, however much it looks like the API's own address.
        ("http://OWN@OTHER/pulls?page=2", "on another server"),
        (r"http://OTHER\@OWN/pulls?page=2", "on another server"),
        ("#again", "was read already"),
        ("../calc/pulls?page=1", "was read already"),
    ] {
        let template = template.replace("OTHER", other_host);
        let link = move |request: &Request, _| template.replace("OWN", request.header("host").unwrap());
        let forge = Forge::with_links(Box::new(link), |_, reply| reply);
        forge.collect("secret").expect(1).saying(words);
        assert!(!forge.place.path("rows.jsonl").exists());
    }
    assert_eq!(other.take_requests(), [""; 0]);
}

fn a_mistyped_api_address_is_refused() {
    let forge = Forge::start(|_, reply| reply);
    let without_scheme = forge.server.url.strip_prefix("http://").unwrap();
    forge
        .collect_from(without_scheme, "secret")
        .expect(2)
        .saying("GITHUB_API_URL is not an http or https address");
    assert_eq!(forge.server.take_requests(), [""; 0]);
}
