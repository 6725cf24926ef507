# Removes the programs that the benchmark's own image lacks. Standard input has one glob of names a line.
while read -r pattern; do
    find /usr/bin /usr/local/bin -maxdepth 1 ! -type d -name "$pattern" -delete || exit
done
