# Copies git's index and the files that standard input names, with their exact times. Each name ends in a null byte.
saved=/tmp/proofbox-checkout
mkdir -p $saved && cat > $saved/names || exit
{ cat $saved/names; printf './.git/index\0'; } | while IFS= read -rd '' file; do
    if [ -e "$file" ] || [ -L "$file" ]; then
        printf '%s\0' "$file"
    fi
done | tar --null --no-recursion --format=posix --files-from=- --create --file=$saved/files.tar
