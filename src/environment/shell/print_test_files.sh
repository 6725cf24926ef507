# Prints the beginning of each of the test patch's files.
for file; do
    [ ! -f "$file" ] || head -c 65536 -- "$file"
    echo
done | head -c 1048576
