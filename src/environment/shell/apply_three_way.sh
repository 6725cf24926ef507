# Applies the patch on standard input with the $options of a three-way merge.
patch=$(mktemp) && cat > "$patch" || exit

# The index holds no file times yet, so git would take the patch's files for changed unless they are refreshed.
{ git apply $options --numstat -z "$patch"; git apply $options --numstat -z -R "$patch"; } 2> /dev/null |
    cut -z -f 3- |
    xargs -0r git --literal-pathspecs ls-files -z -- |
    git update-index -z --stdin

{ rm "$patch"; git apply --verbose $options; } < "$patch"
