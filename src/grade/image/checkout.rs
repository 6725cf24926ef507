//! An image's checkout, which may be built or differ from its commit. Git cannot say what it held, so we keep a copy.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use anyhow::Result;

use crate::base::text::shell_quote;
use crate::grade::job::Job;
use crate::sandbox::Input;

/// Copies the files that standard input names, and git's index. It ends once the clock has passed its stamp.
pub const SAVE: &str = r#"saved=/tmp/proofbox-checkout; mkdir -p $saved && cat > $saved/names &&
    { cat $saved/names; printf './.git/index\0'; } |
    while IFS= read -rd '' file; do if [ -e "$file" ] || [ -L "$file" ]; then printf '%s\0' "$file"; fi; done |
    tar --null --no-recursion --format=posix --files-from=- --create --file=$saved/files.tar && touch $saved/stamp &&
    while touch $saved/now && [ ! $saved/now -nt $saved/stamp ]; do sleep 0.001; done"#;

/// Undoes an attempt to apply the patch, times included, and leaves every other file alone.
pub const RESTORE: &str = r#"saved=/tmp/proofbox-checkout
    while IFS= read -rd '' file; do [ -d "$file" ] && [ ! -L "$file" ] || rm -f -- "$file"
        while file=${file%/*}; [ "$file" != . ] && [[ -d $file && ! -L $file ]] && rm -d -- "$file" 2> /dev/null; do :; done
    done < $saved/names
    tar --extract --warning=no-timestamp --file=$saved/files.tar"#;

/// What has been written since [`SAVE`].
pub const LIST_CHANGED: &str = r"find . ! -type d -cnewer /tmp/proofbox-checkout/stamp -printf '%P\0'";

/// The files of `patch` as git and `patch` read its headers, which for an odd one is not as we do.
pub fn named_by_the_tools(job: &mut Job, patch: &str) -> Result<Vec<OsString>> {
    const ASK: &str = r#"patch=$(mktemp); cat > "$patch"
        for way in --no-reverse --reverse; do git apply --numstat -z $way "$patch"; done | cut -z -f 3-
        QUOTING_STYLE=literal patch --dry-run --batch --forward --fuzz=5 -p1 < "$patch" |
            while IFS= read -r line; do [[ $line != 'checking file '* ]] || printf '%s\0' "${line#checking file }"; done
        rm "$patch""#;
    let names = job.ask_about(ASK, Input::Bytes(patch.as_bytes()))?;
    Ok(names
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
        .map(|name| OsStr::from_bytes(name).into())
        .collect())
}

/// The input of [`SAVE`]. No way of patching writes outside the checkout.
pub fn names(touched: &BTreeSet<OsString>) -> Vec<u8> {
    let is_inside = |name: &&OsString| {
        let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        Path::new(name).components().all(is_plain) && !name.as_bytes().contains(&0)
    };
    touched
        .iter()
        .filter(is_inside)
        .flat_map(|name| [b"./", name.as_bytes(), b"\0"].concat())
        .collect()
}

/// Prints `file` as [`SAVE`] found it.
pub fn print_saved(file: &str) -> String {
    format!(
        "tar --extract --to-stdout --file=/tmp/proofbox-checkout/files.tar {}",
        shell_quote(&format!("./{file}"))
    )
}

/// As [`RESTORE`], and prints what it has undone as a patch that plain `git apply` takes.
pub fn restore_and_print_the_change() -> String {
    format!(
        r#"saved=/tmp/proofbox-checkout
        tree() (
            export GIT_INDEX_FILE=$saved/index; rm -f $GIT_INDEX_FILE
            while IFS= read -rd '' file; do if [ -f "$file" ] || [ -L "$file" ]; then printf '%s\0' "$file"; fi; done \
                < $saved/names | git update-index --add -z --stdin && git write-tree
        )
        after=$(tree) && ({RESTORE}) && before=$(tree) && git diff-tree -p --binary $before $after"#
    )
}
