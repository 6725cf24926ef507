# Copies the files that standard input names, as far as they exist. Each name ends in a null byte.
while IFS= read -rd '' file; do
    if [ -e "$file" ] || [ -L "$file" ]; then
        printf '%s\0' "$file"
    fi
done | tar --null --files-from=- --create --file=/tmp/proofbox-tests.tar
