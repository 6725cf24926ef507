//! Completions and man pages.

use crate::support::{Place, has_program};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, has_program("bash", "bash is not installed"); completions_and_pages_need_no_store);
}

fn completions_and_pages_need_no_store() {
    let mut place = Place::new();
    place.store = "/dev/null/store".into();
    place.write("script", place.run(&["completions", "bash"]).expect(0).stdout);
    let press_tab = "COMP_WORDS=(proofbox serve --tok) COMP_CWORD=2; _proofbox proofbox --tok serve";
    assert_eq!(
        place.host(&format!("bash -c '. ./script; {press_tab}; echo $COMPREPLY'")),
        "--token-file\n"
    );
    place.run(&["manual", "man1"]).expect(0);
    assert!(place.read("man1/proofbox.1").contains("proofbox\\-serve(1)"));
    assert!(place.read("man1/proofbox-serve.1").contains("\\-\\-token\\-file"));
    place
        .run(&["manual", "script/man1"])
        .expect(2)
        .saying("choose another folder");
}
