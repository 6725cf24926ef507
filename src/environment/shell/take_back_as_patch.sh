# Runs `restore_checkout`, and prints what that has undone as a patch that plain `git apply` takes.
saved=/tmp/proofbox-checkout

write_tree() (
    export GIT_INDEX_FILE=$saved/index
    rm -f $GIT_INDEX_FILE
    while IFS= read -rd '' file; do
        if [ -f "$file" ] || [ -L "$file" ]; then
            printf '%s\0' "$file"
        fi
    done < $saved/names | git update-index --add -z --stdin && git write-tree
)

after=$(write_tree) && restore_checkout && before=$(write_tree) && git diff-tree -p --binary "$before" "$after"
