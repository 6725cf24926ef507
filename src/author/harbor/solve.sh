#!/bin/bash
# Applies the instance's own fix to the checkout, which is the current directory.
set -eu
here=$(dirname "$0")
mapfile -d '' files < "$here/files"

# The base's build may have rewritten a file that the fix changes.
for file in "${files[@]}"; do
    git --literal-pathspecs checkout -q HEAD -- "$file" 2> /dev/null || :
done
git apply "$here/fix.patch" || patch --batch --forward --fuzz=5 --no-backup-if-mismatch -p1 -i "$here/fix.patch"

# A new file that git ignores counts as a change only once it is added.
for file in "${files[@]}"; do
    git --literal-pathspecs add --force -- "$file" 2> /dev/null || :
done
