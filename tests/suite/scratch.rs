//! Scratch directories as hardened and shared hosts have them.

use crate::support::{Place, Ran, has_program};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, has_program("setfacl", "no setfacl"); a_default_acl_does_not_reach_the_sandbox);
    tests!(suite, has_program("unshare", "no unshare");
        a_noexec_scratch_is_passed_over_or_refused,
        a_read_only_bind_covers_the_mounts_beneath_it,
    );
}

fn a_default_acl_does_not_reach_the_sandbox() {
    let place = Place::apart(&["layers", "refs/rootfs"]);
    let script = "umask 077; cd /usr/share; touch a /b; cp -p /usr/bin/true c; stat -c %a a /b; ls -ld . c | cut -c 11";
    // The second time, an earlier release has let the ACL into every folder.
    for add_acl in ["mkdir ../scratch; setfacl -d", "setfacl -R -d"] {
        place.host(&format!("{add_acl} -m u:12345:rwx,g::rwx,o::rx ../scratch"));
        place.host("chmod 700 ../scratch/proofbox-* 2> /dev/null || :");
        let ran = place
            .run(&["run", "--no-checkout", "--", "sh", "-ec", script])
            .expect(0);
        assert_eq!(ran.stdout, "600\n600\n \n \n", "{add_acl}");
    }
}

fn a_noexec_scratch_is_passed_over_or_refused() {
    let mut place = Place::new().on_host("mkdir -p ../hard ../soft; mount -t tmpfs -o noexec none ../hard");
    place.scratch = place.outside("hard");
    let refusal = format!("{} is mounted noexec", place.scratch.display());
    place.run(&["run", "--", "true"]).expect(125).saying(&refusal);
    place.run(&["doctor"]).expect(1).saying(&refusal);

    let mut command = place.command(&["doctor"]);
    command.env_remove("PROOFBOX_SCRATCH");
    command.env("SLURM_TMPDIR", place.outside("hard"));
    command.env("TMPDIR", place.outside("soft"));
    Ran::of(&mut command).expect(0);
    assert_eq!(place.host("ls ../soft"), "proofbox-0\n");
}

fn a_read_only_bind_covers_the_mounts_beneath_it() {
    // The last mount hides the two before it.
    let mounts = "mkdir -p data/a; mount -t tmpfs none data/a; mkdir data/a/b; mount -t tmpfs none data/a/b; \
                  mount -t tmpfs none data/a; mkdir data/a/b";
    let place = Place::new().on_host(mounts);
    let script = "for folder in /data /data/a /data/a/b; do touch $folder/new 2>&1; done | grep -c Read-only";
    let ran = place.run(&[
        "run",
        "--no-checkout",
        "--ro-bind",
        "data:/data",
        "--",
        "sh",
        "-c",
        script,
    ]);
    assert_eq!(ran.expect(0).stdout, "3\n");
}
