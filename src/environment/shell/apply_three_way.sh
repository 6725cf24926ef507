# Applies the patch on standard input with a three-way merge.
patch=$(mktemp) && cat > "$patch" || exit

# The index holds no file times yet, so git would take the patch's files for changed unless they are refreshed.
{ git apply --numstat -z "$patch"; git apply --numstat -z -R "$patch"; } 2> /dev/null |
    cut -z -f 3- |
    xargs -0r git --literal-pathspecs ls-files -z -- |
    git update-index -z --stdin

{ rm "$patch"; git apply --verbose --3way; } < "$patch"
