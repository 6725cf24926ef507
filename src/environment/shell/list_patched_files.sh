# Prints the files of the patch on standard input, as git and `patch` read its headers. Each name ends in a null byte.
patch=$(mktemp)
cat > "$patch"
for direction in --no-reverse --reverse; do
    git apply --numstat -z $direction "$patch" || git apply --recount --numstat -z $direction "$patch"
done | cut -z -f 3-
QUOTING_STYLE=literal patch --dry-run --batch --forward --fuzz=5 -p1 < "$patch" | while IFS= read -r line; do
    if [[ $line == 'checking file '* ]]; then
        printf '%s\0' "${line#checking file }"
    fi
done
rm "$patch"
