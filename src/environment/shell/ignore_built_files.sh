# Has git ignore all that the build added, in the checkout and in its submodules.
tidy() (
    cd "$1" && exclude=$(git rev-parse --git-dir)/info/exclude && mkdir -p "${exclude%/*}" || exit
    git ls-files -z --others --directory | while IFS= read -rd '' file; do
        for special in '\' '[' '*' '?' ' '; do file=${file//"$special"/\\$special}; done
        printf '/%s\n' "${file//$'\n'/?}"
    done >> "$exclude"
)
tidy . && git submodule -q foreach --recursive pwd | while read -r folder; do tidy "$folder" || exit; done
