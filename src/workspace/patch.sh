# Prints how a work tree differs from the read-only checkout that it began as. The tree's own commits play no part.
# Standard error names the new files that are too large.
export HOME=/nonexistent GIT_CONFIG_NOSYSTEM=1 LC_ALL=C PATH=/usr/bin:/bin:/usr/local/bin TMPDIR=/.proofbox
base=$1
tree=$2
form=$3           # `binary` has every change encoded.
files=$4          # `all` takes new files too.
mounts=("${@:5}") # These paths are passed over.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The tests below take a path in the current repository, whose base is $built and whose own path is $prefix.

is_mounted() {
    local mount
    for mount in "${mounts[@]}"; do
        if [[ $prefix$1/ == "$mount"/* ]]; then return 0; fi
    done
    return 1
}

is_in_a_build_folder() {
    local folder=$1
    while [[ $folder == */* ]]; do
        folder=${folder%/*}
        if [[ -f $folder/CMakeCache.txt && ! -f $folder/CMakeLists.txt || -d $folder/meson-private ]]; then return 0; fi
    done
    return 1
}

is_product() {
    case /$1 in
        */ | */CMakeFiles/* | */.deps/* | */.libs/* | */autom4te.cache/* | */__pycache__/* | */.pytest_cache/*) return 0 ;;
        *.o | *.lo | *.la | *.d | *.gch | *.gcda | *.gcno | *.pyc | *.log | *.trs | *.orig | *.rej) return 0 ;;
        */config.status | */CMakeCache.txt | */compile_commands.json) return 0 ;;
    esac
    if is_in_a_build_folder "$1"; then return 0; fi
    if [ -L "$1" ]; then return 1; fi
    if [ ! -f "$1" ]; then return 0; fi
    local magic= size
    read -rn 7 -d '' magic 2> /dev/null < "$1" || :
    if [[ $magic == $'\x7fELF'* || $magic == '!<arch>' ]]; then return 0; fi
    size=$(stat -c %s -- "$1" 2> /dev/null || echo 0)
    ((size > 4 << 20)) && printf '%s\n' "$prefix$1" >&2
}

mode_and_hash() {
    stat -c %a -- "$1"
    git hash-object --stdin < "$1"
}

# What the base's own build wrote over a tracked file is no change of the user's.
is_as_built() {
    [[ -f $1 && ! -L $1 && -f $built/$1 && ! -L $built/$1 ]] &&
        [ "$(mode_and_hash "$1")" = "$(mode_and_hash "$built/$1")" ]
}

is_missing_as_built() { [[ ! -e $built/$1 && ! -L $built/$1 ]]; }

is_unwanted() { is_as_built "$1" || is_product "$1"; }

# Passes on the names that are not mounted and for which the test $1 fails.
unless() {
    while IFS= read -rd '' file; do
        is_mounted "$file" || "$1" "$file" || printf '%s\0' "$file"
    done
}

changed_files() { git diff-files -z --name-only --ignore-submodules --diff-filter="$1"; }

# Prints the changes of the repository at $2. It uses a git directory of our own, since the user may have broken theirs.
print_changes() (
    built=$1
    prefix=$3
    own=$(mktemp -d -p "$scratch")
    base_git=$(cd "$built" && cd "$(git rev-parse --git-dir)" && pwd)
    mkdir "$own"/{objects,refs,info}
    git --git-dir="$base_git" rev-parse HEAD > "$own/HEAD"
    cp "$base_git/info/exclude" "$own/info"
    if [ "$form" = binary ]; then echo '* -diff' > "$own/info/attributes"; fi
    cd "$2"
    # A file that the user has added on purpose counts, whatever ignores it.
    git --git-dir=.git -c core.fsmonitor= ls-files -z --cached --ignored --exclude-standard > "$own/added" 2> /dev/null || :
    export GIT_DIR=$own GIT_WORK_TREE=$PWD GIT_ALTERNATE_OBJECT_DIRECTORIES=$base_git/objects
    # A new index holds no times, so every file is compared by its content.
    git read-tree HEAD
    git update-index -q --ignore-submodules --refresh > /dev/null || :
    git config core.safecrlf false
    changed_files D | unless is_missing_as_built | git update-index -z --force-remove --stdin
    changed_files MT | unless is_as_built | git update-index -z --remove --stdin
    if [ "$files" = all ]; then
        { git ls-files -z --others --exclude-standard; cat "$own/added"; } | unless is_unwanted |
            git update-index -z --add --remove --replace --stdin 2> /dev/null
    fi
    git diff-index --cached --patch --binary --ignore-submodules --src-prefix="a/$prefix" --dst-prefix="b/$prefix" HEAD
)

print_changes "$base" "$tree" ''
(cd "$base" && git submodule -q foreach --recursive pwd) | while read -r submodule; do
    path=${submodule#"$base"/}
    if [ -d "$tree/$path" ]; then print_changes "$submodule" "$tree/$path" "$path/"; fi
done
