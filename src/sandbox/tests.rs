//! Tests of real sandboxes, for what the command line shows only through verdicts.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::observer::{Event, Tracer};
use super::*;
use crate::base::digest::Digest;

/// A keeper is this test program run again, so it must be recognised before the test harness starts.
#[used]
#[unsafe(link_section = ".init_array")]
static BECOME_HELPER: extern "C" fn() = {
    extern "C" fn become_helper() {
        become_helper_if_asked(observe);
    }
    become_helper
};

/// Follows everything for an empty request. A program has one observer, so other modules' tests use this one too.
fn observe(request: &str, tracer: &mut Tracer) -> anyhow::Result<String> {
    if !request.is_empty() {
        return crate::reuse::observe(request, tracer);
    }
    while let Some(event) = tracer.next()? {
        if let Event::Executed(pid) | Event::Calling { pid, .. } = event {
            tracer.resume(pid)?;
        }
    }
    Ok(String::new())
}

/// Three layers: a few of the host's programs, some files, and changes to those files.
struct Fixture(tempfile::TempDir);

impl Fixture {
    fn new() -> Self {
        // Beside the test program, since /tmp may be a file system that takes no overlay.
        let program = std::env::current_exe().unwrap();
        let folder = tempfile::tempdir_in(program.parent().unwrap()).unwrap();
        let owner = host::sandbox_owner().map(|id| format!("{id}:{id}"));
        let status = std::process::Command::new("sh")
            .args(["-ec", include_str!("test_layers.sh"), "sh"])
            .args(owner)
            .current_dir(&folder)
            .status();
        assert!(status.unwrap().success());
        Self(folder)
    }

    fn spec(&self, no_overlay: bool) -> Spec {
        Spec {
            layers: ["tools", "lower", "upper"].map(|name| self.0.path().join(name)).into(),
            mounts: vec![Mount {
                source: self.0.path().join("lower/src"),
                target: "/mounted".into(),
                access: Access::CopyOnWrite { except: Vec::new() },
            }],
            limits: Limits {
                timeout: 120.0,
                ..Limits::default()
            },
            options: Options {
                no_overlay,
                ..Options::default()
            },
            scratch: self.0.path().join("scratch"),
            users: Default::default(),
            reach: Default::default(),
            spare_copies: Some(self.0.path().join("spares")),
            machine: None,
        }
    }
}

fn on_overlay_and_copy(test: impl Fn(Spec)) {
    let fixture = Fixture::new();
    test(fixture.spec(false));
    test(fixture.spec(true));
}

fn shell(script: &str) -> Command {
    Command::new(["sh", "-ec", script], "/src")
}

#[track_caller]
fn run(sandbox: &mut Sandbox, script: &str) {
    let mut output = Vec::new();
    let exit = sandbox.exec(&shell(script), Input::Nothing, &mut output).unwrap();
    assert!(exit.status.success(), "{}", String::from_utf8_lossy(&output));
}

fn hashing(path: &str) -> ChangeQuery {
    ChangeQuery {
        hash: vec![path.into()],
    }
}

fn describe(changes: &Changes) -> Vec<String> {
    let lines = changes.files.iter();
    lines
        .map(|(path, change)| format!("{} {:?}", path.display(), change.kind))
        .collect()
}

#[test]
fn every_kind_of_change_is_listed() {
    on_overlay_and_copy(|spec| {
        let mut sandbox = Sandbox::create(&spec).unwrap();
        run(
            &mut sandbox,
            "echo > /tmp/file; echo > /dev/shm/file; echo > /mounted/file",
        );
        assert_eq!(sandbox.changes(&hashing("/")).unwrap(), Changes::default());
        run(
            &mut sandbox,
            "echo new > added; echo back > deleted-above; mkfifo fifo
            echo EDITED > edited; touch -r untouched edited; chmod 0 edited
            echo upper > shadowed; chmod 600 chmodded; ln -sfn / link; rm removed
            rm -r gone; rm -r remade; mkdir remade; echo a > remade/a
            rm -r to-link; ln -s /src to-link; rm to-folder; mkdir to-folder; echo > to-folder/new; chmod 0 to-folder",
        );
        let changes = sandbox.changes(&ChangeQuery::default()).unwrap();
        let expected = [
            "/src/added Added",
            "/src/chmodded Touched",
            "/src/deleted-above Added",
            "/src/edited Modified",
            "/src/fifo Added",
            "/src/gone/a Removed",
            "/src/gone/deep/b Removed",
            "/src/link Modified",
            "/src/remade/a Rewritten",
            "/src/remade/deep/b Removed",
            "/src/removed Removed",
            "/src/shadowed Rewritten",
            "/src/to-folder Modified",
            "/src/to-folder/new Added",
            "/src/to-link Modified",
            "/src/to-link/a Removed",
            "/src/to-link/deep/b Removed",
        ];
        assert_eq!(describe(&changes), expected);
        assert!(!changes.is_truncated);
        assert!(changes.files.values().all(|change| change.digest.is_none()));

        let hashed = sandbox.changes(&hashing("/src")).unwrap().files;
        let digest = |path: &str| hashed[Path::new(path)].digest;
        assert_eq!(digest("/src/edited"), Some(Digest::of("EDITED\n")));
        assert_eq!(digest("/src/link"), Some(Digest::of("/")));
        assert_eq!(digest("/src/fifo"), None);
    });
}

#[test]
fn a_swapped_folder_and_a_restored_file_are_seen() {
    on_overlay_and_copy(|spec| {
        let mut sandbox = Sandbox::create(&spec).unwrap();
        run(&mut sandbox, "rm -r gone; mv twin gone; echo > file");
        let before = sandbox.changes(&hashing("/src")).unwrap();
        assert_eq!(before.files[Path::new("/src/gone/a")].kind, ChangeKind::Modified);

        run(
            &mut sandbox,
            "sleep 0.05; touch -r file /tmp/time; echo other > file; echo > file; touch -r /tmp/time file",
        );
        let after = sandbox.changes(&hashing("/src")).unwrap();
        let file = Path::new("/src/file");
        assert_eq!(after.files[file].digest, before.files[file].digest);
        assert_eq!(after.files[file].mtime, before.files[file].mtime);
        assert!(after.files[file].ctime > before.files[file].ctime);
    });
}

#[test]
fn odd_names_survive_and_huge_files_are_not_read() {
    let fixture = Fixture::new();
    let mut sandbox = Sandbox::create(&fixture.spec(false)).unwrap();
    run(
        &mut sandbox,
        r#"truncate -s 20G a-sparse-file; echo odd > "$(printf 'caf\351%%41')""#,
    );
    let odd = PathBuf::from(OsStr::from_bytes(b"/src/caf\xe9%41"));
    let query = ChangeQuery {
        hash: vec!["/src/a-sparse-file".into(), odd.clone()],
    };
    let changes = sandbox.changes(&query).unwrap();
    assert_eq!(changes.files[&odd].digest, Some(Digest::of("odd\n")));
    assert_eq!(changes.files[Path::new("/src/a-sparse-file")].digest, None);
    assert!(changes.is_truncated);
}

#[test]
fn a_flood_of_added_files_hides_no_other_change() {
    let fixture = Fixture::new();
    let mut sandbox = Sandbox::create(&fixture.spec(false)).unwrap();
    // A thousand paths of 20,000 bytes are more than may be listed.
    run(
        &mut sandbox,
        "echo > edited; echo > wanted; echo > zzz; name=$(printf %0250d 0); mkdir chain; cd chain
        i=0; while [ $((i += 1)) -le 1000 ]; do : > $i; done; cd ..
        i=0; while [ $((i += 1)) -le 80 ]; do mkdir outer; mv chain outer/$name; mv outer chain; done",
    );
    let changes = sandbox.changes(&hashing("/src/wanted")).unwrap();
    assert!(changes.is_truncated);
    assert!(changes.files.len() < 1000);
    assert!(changes.files.contains_key(Path::new("/src/edited")));
    assert!(changes.files.contains_key(Path::new("/src/wanted")));
}

#[test]
fn changes_outlive_a_broken_limit() {
    let fixture = Fixture::new();
    let mut spec = fixture.spec(false);
    spec.limits.disk = 1 << 20;
    let mut sandbox = Sandbox::create(&spec).unwrap();
    let hog = shell("printf %02000000d 0 > added; sleep 100");
    let exit = sandbox.exec(&hog, Input::Nothing, &mut Vec::new()).unwrap();
    assert_eq!(exit.status, Status::Stopped);
    let changes = sandbox.changes(&ChangeQuery::default()).unwrap();
    assert_eq!(describe(&changes), ["/src/added Added"]);
    assert_eq!(sandbox.finish().unwrap().exceeded_limit, Some(Limit::Disk));
}

/// Writes each checkpoint into the output, where it arrived.
struct Transcript(String);

impl Session for Transcript {
    fn output(&mut self, _: Stream, bytes: &[u8]) -> io::Result<()> {
        self.0 += &String::from_utf8_lossy(bytes);
        Ok(())
    }

    fn checkpoint(&mut self, changes: Changes) {
        self.0 += &format!("{:?}\n", describe(&changes));
    }
}

#[test]
fn a_command_that_stops_itself_gets_a_checkpoint() {
    let observers = [false, true].map(|system_calls| Observe {
        request: String::new(),
        system_calls,
    });
    let script = "echo one; echo > a; kill -STOP $$
        sh -c 'sleep 0.2; kill -STOP $PPID; sleep 0.2; kill -CONT $PPID'
        echo two; echo > b; kill -STOP $$; echo three";
    let expected = "one\n[\"/src/a Added\"]\ntwo\n[\"/src/a Added\", \"/src/b Added\"]\nthree\n";
    on_overlay_and_copy(|spec| {
        for observe in observers.clone().map(Some).into_iter().chain([None]) {
            let command = Command {
                observe,
                checkpoint: Some(ChangeQuery::default()),
                ..shell(script)
            };
            let mut transcript = Transcript(String::new());
            let mut sandbox = Sandbox::create(&spec).unwrap();
            let exit = sandbox.exec(&command, Input::Nothing, &mut transcript).unwrap();
            assert_eq!(transcript.0, expected);
            assert!(exit.status.success());
            assert_eq!(
                command.observe.is_some(),
                matches!(exit.observed, Some(Observed::Done(_)))
            );
        }
    });
}

/// Unpacks `layer` into a new folder of scratch.
fn unpack_layer(spec: &Spec, layer: &mut dyn io::Read) -> anyhow::Result<PathBuf> {
    let folder = tempfile::tempdir_in(&spec.scratch)?.keep();
    let options = crate::tree::Unpack {
        owner: host::sandbox_owner(),
        whiteouts: true,
        ..Default::default()
    };
    std::os::unix::fs::chown(&folder, options.owner, options.owner)?;
    crate::tree::unpack(layer, crate::tree::open_root(&folder)?, &options)?;
    Ok(folder)
}

#[test]
fn a_layer_of_the_changes_gives_the_same_files() {
    on_overlay_and_copy(|mut spec| {
        spec.mounts[0].target = "/only/for/mounting".into();
        let mut sandbox = Sandbox::create(&spec).unwrap();
        run(
            &mut sandbox,
            "echo new > /tmp/added; ln /tmp/added linked; echo EDITED > edited; rm removed; mkfifo removed
            rm -r gone remade; mkdir remade; echo a > remade/a; rm to-folder; mkdir to-folder
            touch -d @1700000000.25 earlier; touch -d @1700000000.5 later",
        );
        let mut layer = Vec::new();
        sandbox.write_layer(crate::tree::Times::Kept, &mut layer).unwrap();
        let folder = unpack_layer(&spec, &mut &layer[..]).unwrap();
        assert!(!folder.join("only").exists() && !folder.join("src/untouched").exists());

        spec.layers.push(folder);
        run(
            &mut Sandbox::create(&spec).unwrap(),
            "read word < edited; [ $word = EDITED ]; [ /tmp/added -ef linked ]; [ later -nt earlier ]
            [ ! -e removed ]; [ ! -e gone ]; [ -d to-folder ]; [ \"$(echo remade/*)\" = remade/a ]; [ -f untouched ]",
        );

        run(&mut sandbox, "echo > .wh.untouched");
        let refusal = sandbox.write_layer(crate::tree::Times::Kept, &mut io::sink());
        assert!(refusal.unwrap_err().to_string().contains("/src/.wh.untouched"));
    });
}
