//! Dockerfiles and contexts that are malformed, too large, or saved in an unusual way.

use super::{build, output_in, place_with_base};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_mistake_is_refused_with_its_line_before_any_step_runs,
        what_is_too_large_is_refused,
        a_file_from_windows_builds_like_a_clean_one,
        what_cannot_matter_is_ignored_with_a_notice,
    );
}

fn a_mistake_is_refused_with_its_line_before_any_step_runs() {
    let place = place_with_base();
    place.write("a.txt", "a");
    place.write("secret", "");
    place.write(".dockerignore", "secret\n");
    for (instruction, why) in [
        ("apt-get install x", "APT-GET is no instruction"),
        ("RUN", "RUN needs a command"),
        ("RUN <<END\ntrue", "has no end"),
        ("RUN --security=insecure true", "--security is not supported"),
        ("RUN --mount=type=secret,id=a,required true", "no secret"),
        ("RUN --mount=type=cache true", "needs a target"),
        ("ONBUILD RUN true", "ONBUILD is not supported"),
        ("ENV A", "A has no value"),
        ("ENV A=\"open", "is not closed"),
        ("WORKDIR ${A", "no closing }"),
        ("SHELL /bin/bash", "JSON list"),
        ("COPY a.txt", "SOURCE... DESTINATION"),
        ("COPY missing /", "missing is not in the build context"),
        ("COPY secret /", "by .dockerignore"),
        ("COPY --chmod=999 a.txt /", "should be like 755"),
        ("COPY --parents a.txt /", "--parents is not supported"),
        ("COPY --from=later /a /\nFROM base AS later", "must come before"),
        ("FROM --platform=linux/arm64 base", "only linux/amd64"),
        ("FROM $UNSET", "needs an ARG"),
        ("FROM base AS FIRST", "earlier stage has this name"),
        ("RUN \0", "not UTF-8 text"),
    ] {
        let dockerfile = format!("FROM base AS first\nRUN echo started\n{instruction}\n");
        let flags: &[&str] = if instruction.contains("later") {
            &["--target", "first"]
        } else {
            &[]
        };
        let ran = build(&place, dockerfile, flags)
            .expect(2)
            .saying("Dockerfile:3: ")
            .saying(why);
        assert!(!ran.stderr.contains("started"), "{instruction}");
    }
    build(&place, "# nothing\n", &[]).expect(2).saying("there is no FROM");
    build(&place, "RUN true\n", &[])
        .expect(2)
        .saying("Dockerfile:1: only ARG");
    build(&place, "FROM base\n", &["--target", "x"])
        .expect(2)
        .saying("no stage \"x\"");
    for (instruction, why) in [
        ("COPY a.txt Dockerfile /file", "need a folder"),
        ("COPY a.txt /etc/passwd/", "is a file"),
        ("ADD file:///etc/passwd /", "is not a file at http"),
        ("RUN --network=host true", "--net host"),
    ] {
        let ran = build(&place, format!("FROM base\n{instruction}"), &[]);
        ran.expect(2).saying("Dockerfile:2: ").saying(why);
    }
    place.run(&["rootfs", "show", "built"]).expect(2);
}

fn what_is_too_large_is_refused() {
    let place = place_with_base();
    let refused =
        |rest: String, why: &str| drop(build(&place, format!("FROM base\n{rest}"), &[]).expect(2).saying(why));
    refused("#".repeat(2 << 20), "is over 1M");
    refused("USER root\n".repeat(3000), "more than 2000 instructions");
    refused(format!("ENV A=a\n{}", "ENV A=$A$A\n".repeat(100)), "longer than 128K");
    refused(format!("ENV A={}", "${A:-".repeat(10_000)), "nested more than");

    place.host("truncate -s 100G sparse");
    refused("COPY . /".into(), "sparse takes this step past 64G");
    place.host("tar -cSf bomb.tar sparse; rm sparse");
    refused("ADD bomb.tar /".into(), "decompression bomb");
    place.host(&format!("mkdir -p {}", "d/".repeat(300)));
    refused("COPY d /".into(), "nested more than 256");
    place.host("ln -s loop loop");
    refused("COPY loop /".into(), "loop of links");
}

fn a_file_from_windows_builds_like_a_clean_one() {
    let place = place_with_base();
    place.write("kept", "");
    place.write("ignored", "");
    let clean = "FROM base\nCOPY . /all\nRUN ls /all \\\n > /list\nRUN <<END\necho é >> /list\nEND\n";
    place.write(".dockerignore", "ignored\nDockerfile\n.*\n");
    let digest = build(&place, clean, &[]).expect(0).stdout;
    assert_eq!(output_in(&place, "built", "cat /list"), "kept\né\n");

    place.write(".dockerignore", "\u{feff}ignored \r\n\r\nDockerfile\r.*");
    let windows = format!("\u{feff}\r\n{}", clean.replace('\n', "\r\n").replace("FROM", "from"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1_comment = [b"# caf\xe9\n", clean.as_bytes()].concat();
    for saved in [windows.into_bytes(), utf16, latin1_comment] {
        assert_eq!(build(&place, saved, &[]).expect(0).stdout, digest);
    }
}

fn what_cannot_matter_is_ignored_with_a_notice() {
    let dockerfile = "FROM base\nHEALTHCHECK NONE\nRUN --mount=type=secret,id=a ! ls /run/secrets/a\n";
    build(&place_with_base(), dockerfile, &["--build-arg", "TYPO=1"])
        .expect(0)
        .saying("Dockerfile:2: HEALTHCHECK is ignored")
        .saying("Dockerfile:3: a build gets no secret")
        .saying("--build-arg TYPO is not used");
}
