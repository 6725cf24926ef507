# Makes git ignore all that the build added, in the checkout and in its submodules.
exclude_untracked_files() (
    cd "$1" || exit
    exclude=$(git rev-parse --git-dir)/info/exclude || exit
    mkdir -p "${exclude%/*}" || exit
    git ls-files -z --others --directory | while IFS= read -rd '' file; do
        for special in '\' '[' '*' '?' ' '; do
            file=${file//"$special"/\\$special}
        done
        printf '/%s\n' "${file//$'\n'/?}"
    done >> "$exclude"
)

exclude_untracked_files . || exit
git submodule -q foreach --recursive pwd | while read -r folder; do
    exclude_untracked_files "$folder" || exit
done
