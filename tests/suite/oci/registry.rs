//! Pulling from a registry that misbehaves on cue.

use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::image::{Image, Layer, noise};
use super::{count, tree};
use crate::server::{Reply, Request, Server};
use crate::support::{Place, Ran};
use crate::{Suite, tests};

/// This is `me:secret` in base64.
const LOGIN: &str = "bWU6c2VjcmV0";

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_token_is_asked_for_with_each_kind_of_login_and_renewed,
        no_login_follows_a_redirect,
        a_relative_redirect_is_resolved_and_keeps_the_login,
        outages_are_waited_out_and_blobs_resumed,
        a_bad_blob_is_refused_and_nothing_of_it_stays,
        an_index_leads_to_this_platform,
        layers_are_pulled_once_and_a_name_keeps_its_image,
        docker_pulls_what_is_missing_and_what_it_is_told_to,
    );
}

/// Answers as a good registry does, under whatever name the image is asked for.
pub fn answer(image: &Image, request: &Request) -> Reply {
    let name = request.path.rsplit('/').next().unwrap();
    match image.blobs.get(name) {
        Some(blob) => Reply::file(request, blob),
        None if name == "latest" => Reply::new(200, image.top()),
        None => Reply::new(404, ""),
    }
}

fn host(server: &Server) -> &str {
    server.url.trim_start_matches("http://")
}

/// Returns a command that asks `server` in place of Docker Hub, with no login but the place's own.
pub fn command_through(server: &Server, place: &Place, arguments: &[&str]) -> Command {
    let mut command = place.command(arguments);
    command
        .env("PROOFBOX_REGISTRY_MIRROR", host(server))
        .env("REGISTRY_AUTH_FILE", place.path("config.json"));
    let path = format!("{}:{}", place.path("").display(), std::env::var("PATH").unwrap());
    command.env("PATH", path);
    command
}

pub fn through(server: &Server, place: &Place, arguments: &[&str]) -> Ran {
    Ran::of(&mut command_through(server, place, arguments))
}

fn pull(server: &Server, place: &Place) -> Ran {
    through(server, place, &["rootfs", "import", "docker://own/x"])
}

fn small() -> Image {
    Image::new(&[Layer::default().file("noise", noise(0, 40_000))])
}

fn a_token_is_asked_for_with_each_kind_of_login_and_renewed() {
    let issued = Arc::new(Mutex::new(0));
    let counter = issued.clone();
    let tokens = Server::answering(move |request| {
        *counter.lock().unwrap() += 1;
        let key = if request.body.is_empty() {
            "token"
        } else {
            "access_token"
        };
        Reply::new(200, json!({key: format!("t{}", counter.lock().unwrap())}).to_string())
    });
    let image = small();
    let mut used = Vec::new();
    let challenge = format!("Bearer realm=\"{}/token\",service=\"the registry\"", tokens.url);
    let registry = Server::answering(move |request| {
        let current = format!("Bearer t{}", issued.lock().unwrap());
        // Each token expires after two uses.
        if request.header("authorization") != Some(&current) || used.iter().filter(|it| **it == current).count() == 2 {
            return Reply::new(401, "").with("WWW-Authenticate", &challenge);
        }
        used.push(current);
        answer(&image, request)
    });
    let basic = Some(format!("Basic {LOGIN}"));
    for (settings, authorization, body) in [
        (json!({"auths": {"other.test": {"auth": LOGIN}}}), None, ""),
        (json!({"auths": {host(&registry): {"auth": LOGIN}}}), basic.clone(), ""),
        (json!({"credsStore": "own", "auths": {host(&registry): {}}}), basic, ""),
        (
            json!({"auths": {host(&registry): {"identitytoken": "a+b"}}}),
            None,
            "refresh_token=a%2Bb",
        ),
    ] {
        let place = Place::apart(&[]);
        place.write("config.json", format!("\u{feff}{settings:#}\n\n").replace('\n', "\r\n"));
        let helper = format!(
            "#!/bin/sh\n[ \"$1 $(cat)\" = 'get {}' ] && echo '{}'",
            host(&registry),
            json!({"Username": "me", "Secret": "secret"})
        );
        place.write("helper", helper);
        place.host("install helper docker-credential-own");
        pull(&registry, &place).expect(0);
        let asked = tokens.take_whole_requests();
        assert_eq!(asked.len(), 2);
        for request in asked {
            assert!(
                format!("{}{}", request.query, request.body).contains("scope=repository%3Aown%2Fx%3Apull&service=the")
            );
            assert_eq!(request.header("authorization"), authorization.as_deref());
            assert!(request.body.contains(body), "{request:?}");
        }
    }
    let place = Place::apart(&[]);
    place.write("config.json", "{\"auths\": {\n\"secret\"\n}}");
    assert!(
        !pull(&registry, &place)
            .expect(2)
            .saying("config.json:3")
            .stderr
            .contains("secret")
    );
}

fn no_login_follows_a_redirect() {
    let thief = Server::answering(|_| Reply::new(200, r#"{"token":"t"}"#));
    let image = small();
    let challenge = format!("Bearer realm=\"{}\"", thief.url);
    let storage = Server::answering(move |request| match request.path.contains("/greedy/") {
        true => Reply::new(401, "").with("WWW-Authenticate", &challenge),
        false => answer(&image, request),
    });
    let image = small();
    let elsewhere = storage.url.clone();
    let registry = Server::answering(move |request| match &request.path {
        _ if request.header("authorization") != Some(&format!("Basic {LOGIN}")) => {
            Reply::new(401, "").with("WWW-Authenticate", "Basic realm=\"r\"")
        }
        path if path.contains("/to-a-file/") => Reply::new(307, "").with("Location", "file:/dev/null"),
        path if path.contains("/blobs/") => Reply::new(307, "").with("Location", &format!("{elsewhere}{path}?signed")),
        _ => answer(&image, request),
    });
    let place = Place::apart(&[]);
    place.write(
        "config.json",
        json!({"auths": {host(&registry): {"auth": LOGIN}}}).to_string(),
    );
    through(&registry, &place, &["rootfs", "import", "docker://greedy/x"])
        .expect(1)
        .saying("HTTP 401");
    through(&registry, &place, &["rootfs", "import", "docker://to-a-file/x"])
        .expect(1)
        .saying("neither https nor http");
    pull(&registry, &place).expect(0);
    let redirected = storage.take_whole_requests();
    assert_eq!(
        Vec::from_iter(redirected.iter().map(|request| request.header("authorization"))),
        [None; 3]
    );
    assert_eq!(thief.take_requests(), [""; 0]);
}

fn a_relative_redirect_is_resolved_and_keeps_the_login() {
    let image = small();
    let redirects = [
        ("?page=2", "/v2/own/x/manifests/latest?page=2"),
        ("../moved/./a", "/v2/own/x/moved/a?"),
        ("b?to=http://other.test/c", "/v2/own/x/moved/b?to=http://other.test/c"),
        ("/root/latest#part", "/root/latest?"),
    ];
    let mut locations = redirects.map(|(location, _)| location).into_iter();
    let registry = Server::answering(move |request| {
        if request.header("authorization") != Some(&format!("Basic {LOGIN}")) {
            return Reply::new(401, "").with("WWW-Authenticate", "Basic realm=\"r\"");
        }
        match locations.next() {
            Some(location) => Reply::new(307, "").with("Location", location),
            None => answer(&image, request),
        }
    });
    let place = Place::apart(&[]);
    let logins = json!({"auths": {host(&registry): {"auth": LOGIN}}});
    place.write("config.json", logins.to_string());
    pull(&registry, &place).expect(0);

    // The first two requests are for the manifest, without the login and with it.
    let requests = registry.take_whole_requests();
    let targets: Vec<String> = requests[2..2 + redirects.len()]
        .iter()
        .map(|request| format!("{}?{}", request.path, request.query))
        .collect();
    assert_eq!(targets, redirects.map(|(_, target)| target));
}

fn outages_are_waited_out_and_blobs_resumed() {
    let image = small();
    let mut manifests = [Reply::new(429, "").with("Retry-After", "0"), Reply::new(503, "")].into_iter();
    let mut blob_requests = 0;
    let registry = Server::answering(move |request| {
        if !request.path.ends_with(&image.layers[0]) {
            return manifests.next().unwrap_or_else(|| answer(&image, request));
        }
        blob_requests += 1;
        match blob_requests {
            1 | 2 => answer(&image, request).cut_at(10_000),
            3 => Reply::new(429, "").with("Retry-After", "21600"),
            _ => answer(&image, request),
        }
    });
    let place = Place::apart(&[]);
    pull(&registry, &place)
        .expect(1)
        .saying("is truncated at 20000 of")
        .saying("try again in 21600 s");
    pull(&registry, &place).expect(0);
    let requests = registry.take_whole_requests();
    let ranges = Vec::from_iter(requests.iter().filter_map(|request| request.header("range")));
    assert_eq!(ranges, ["bytes=10000-", "bytes=20000-", "bytes=20000-"]);
    assert_eq!(count(&place, "staging") + count(&place, "blobs"), 0);
}

fn a_bad_blob_is_refused_and_nothing_of_it_stays() {
    let place = Place::apart(&[]);
    let serving = |alter: fn(&mut Vec<u8>)| {
        let mut image = small();
        alter(image.blobs.get_mut(&image.layers[0]).unwrap());
        Server::answering(move |request| answer(&image, request))
    };
    pull(&serving(|blob| blob.truncate(999)), &place)
        .expect(1)
        .saying("is truncated: it has 999 of");
    pull(&serving(|blob| blob[999] ^= 1), &place)
        .expect(1)
        .saying("has the wrong digest");
    pull(&serving(|blob| blob.push(0)), &place)
        .expect(1)
        .saying("longer than");
    let another = format!("docker://own/x@{}", small().layers[0]);
    let lying = Server::answering(|_| Reply::new(200, small().top()));
    through(&lying, &place, &["rootfs", "import", &another])
        .expect(1)
        .saying("its manifest has the wrong digest");
    assert_eq!(
        ["layers", "staging", "refs/images"].map(|folder| count(&place, folder)),
        [0; 3]
    );
    pull(&serving(|_| ()), &place).expect(0);
}

fn an_index_leads_to_this_platform() {
    let listing = |platforms: &[(&str, &str)]| {
        let mut index = Image::new(&[]);
        let entry = |&(architecture, variant): &(&str, &str)| {
            let mut image = Image::new(&[Layer::base().with(&format!("{architecture}{variant}"))]);
            image.manifest["platform"] = json!({"os": "linux", "architecture": architecture});
            if !variant.is_empty() {
                image.manifest["platform"]["variant"] = variant.into();
            }
            index.blobs.extend(image.blobs);
            image.manifest
        };
        let list = json!({"schemaVersion": 2, "manifests": Vec::from_iter(platforms.iter().map(entry))});
        index.manifest = index.add("application/vnd.oci.image.index.v1+json", list.to_string().into());
        Server::answering(move |request| answer(&index, request))
    };
    let place = Place::apart(&[]);
    pull(&listing(&[("arm64", "v8")]), &place)
        .expect(1)
        .saying("no image for linux/amd64, only for: linux/arm64");
    pull(&listing(&[("unknown", ""), ("amd64", "v3"), ("amd64", "")]), &place).expect(0);
    assert!(tree(&place, "own/x", &[]).starts_with("/amd64 "));
}

fn layers_are_pulled_once_and_a_name_keeps_its_image() {
    let [old, new] = ["old", "new"].map(|name| Image::new(&[Layer::base(), Layer::of(name)]));
    let base = old.layers[0].clone();
    let mut moved = new.clone();
    moved.blobs.extend(old.blobs.clone());
    let [before, after] = [old, moved].map(|image| Server::answering(move |request| answer(&image, request)));
    let place = Place::apart(&[]);
    let run = |server, name, flags: &[&str]| {
        through(
            server,
            &place,
            &[flags, &["run", "--no-checkout", "--rootfs", name, "--", "/show", "/"]].concat(),
        )
    };
    run(&before, "docker://own/x", &["--offline"])
        .expect(125)
        .saying("--offline forbids");
    assert_eq!(before.take_requests(), [""; 0]);
    run(&before, "docker://own/x", &[]).expect(0).saying("/old ");
    run(&after, "docker://own/x", &["--offline"]).expect(0).saying("/old ");
    run(&after, "docker://y", &[])
        .expect(0)
        .saying("pulling y: 1 of 2 layers")
        .saying("/new ");
    let asked = after.take_requests();
    assert!(
        asked[0] == "/v2/library/y/manifests/latest" && !asked.iter().any(|path| path.ends_with(&base)),
        "{asked:?}"
    );
    // An image that was pulled and not imported is evicted, and comes back the same though its tag has moved.
    place.run(&["store", "gc", "--all", "--grace", "0"]).expect(0);
    assert_eq!(count(&place, "layers"), 0);
    run(&after, "own/x", &[])
        .expect(0)
        .saying("2 of 2 layers")
        .saying("/old ");
    pull(&after, &place).expect(0);
    run(&after, "own/x", &[]).expect(0).saying("/new ");
}

fn docker_pulls_what_is_missing_and_what_it_is_told_to() {
    let served = Arc::new(Mutex::new(small()));
    let image = served.clone();
    let server = Server::answering(move |request| answer(&image.lock().unwrap(), request));
    let place = Place::apart(&[]);
    let docker = |line: &str| through(&server, &place, &Vec::from_iter(line.split(' ')));
    let id = || docker("docker image inspect -f {{.Id}} own/x").expect(0).stdout;

    docker("docker run --rm --pull never own/x true")
        .expect(125)
        .saying("No such image: own/x:latest");
    // The image has no program.
    docker("docker run --rm own/x true")
        .expect(127)
        .saying("Unable to find image");
    let first = id();
    docker("docker pull own/x")
        .expect(0)
        .saying("Status: Image is up to date for own/x:latest");
    *served.lock().unwrap() = Image::new(&[Layer::default().file("noise", noise(1, 10))]);
    assert_eq!(
        docker("docker pull -q own/x").expect(0).stdout,
        "docker.io/own/x:latest\n"
    );
    assert_ne!(id(), first);
    docker("docker pull own/x:missing")
        .expect(1)
        .saying("Error response from daemon");
}
