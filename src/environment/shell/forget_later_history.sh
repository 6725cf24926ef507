# An image holds a whole clone, in which the fix is one of the later commits. Each repository of its checkout is made
# anew from HEAD's ancestors and their tags. What the image has changed is committed, since candidates go on top of it.
set -e
export HOME=/nonexistent GIT_CONFIG_NOSYSTEM=1
for role in AUTHOR COMMITTER; do
    export "GIT_${role}_NAME=proofbox" "GIT_${role}_EMAIL=proofbox@example.invalid" "GIT_${role}_DATE=2020-01-01 00:00 +0000"
done

forget() (
    cd "$1"
    old=$(git rev-parse --git-dir)
    new=$(mktemp -d)
    head=$(git rev-parse HEAD)
    git add --update
    tree=$(git write-tree)
    [ "$tree" = "$(git rev-parse 'HEAD^{tree}')" ] || head=$(git commit-tree -p HEAD -m 'As the image has it' "$tree")
    tags=$(git for-each-ref --merged HEAD --format='%(objectname) %(refname)' refs/tags)
    git init -q --template= "$new"
    mkdir -p "$new/.git/objects/pack"
    { echo "$head"; [ -z "$tags" ] || cut -d ' ' -f 1 <<< "$tags"; } |
        git pack-objects -q --revs --delta-base-offset "$new/.git/objects/pack/pack" > /dev/null
    printf '%s\n' "$head refs/heads/main" ${tags:+"$tags"} > "$new/.git/packed-refs"
    echo 'ref: refs/heads/main' > "$new/.git/HEAD"
    [ ! -f "$old/shallow" ] || cp "$old/shallow" "$new/.git"
    rm -rf .git
    cp -a "$new/.git" .git
    rm -rf "$new"
    git read-tree HEAD
    git update-index -q --ignore-submodules --refresh > /dev/null || :
    [ ! -f .gitmodules ] || git submodule -q init || :
)

# The innermost comes first, since a submodule's repository lies in its parent's.
folders=("$PWD")
submodules=$(git submodule -q foreach --recursive pwd)
while read -r folder; do
    if [ -n "$folder" ]; then
        folders=("$folder" "${folders[@]}")
    fi
done <<< "$submodules"
for folder in "${folders[@]}"; do
    forget "$folder"
done
