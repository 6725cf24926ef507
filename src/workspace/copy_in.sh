# Unpacks the archive on standard input, and copies its entry $2 to $1. If $1 is a folder, the copy goes into it as $3.
target=$1 entry=$2 name=$3
staged=$(mktemp -d -p /.proofbox)
trap 'rm -rf "$staged"' EXIT
tar --extract --touch --no-same-owner --directory "$staged"
if [[ -d $target || $target == */ ]]; then
    target=$target/$name
fi
mkdir -p -- "$(dirname -- "$target")"
# cp dates the files now, so that make sees them as changed. Those that it overwrites keep their modes.
cp -RPTf -- "$staged/$entry" "$target"
