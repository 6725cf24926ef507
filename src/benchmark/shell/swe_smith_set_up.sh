# Makes an instance of a repository's image: undoes the $fix, and saves the test command, which is the package's $answer.
set -e
printf 'set -uxo pipefail\n%s\n' "$answer" > /proofbox-tests.sh

export GIT_AUTHOR_NAME=proofbox GIT_AUTHOR_EMAIL=proofbox@example.invalid GIT_AUTHOR_DATE='2020-01-01 00:00 +0000'
export GIT_COMMITTER_NAME=$GIT_AUTHOR_NAME GIT_COMMITTER_EMAIL=$GIT_AUTHOR_EMAIL GIT_COMMITTER_DATE=$GIT_AUTHOR_DATE
git update-index -q --refresh > /dev/null || :
printf '%s\n' "$fix" | git apply --reverse --index --whitespace=nowarn

# Python's compiled copy of a file would still hold the fix.
git diff --cached --name-only -z -- '*.py' | while IFS= read -rd '' file; do
    name=${file##*/}
    rm -f "./${file%"$name"}__pycache__/${name%.py}".*.pyc
done

# The image's own commit is the fix, so the repository keeps nothing but one commit with the bug.
commit=$(git commit-tree -m 'Initial commit' "$(git write-tree)")
git update-ref --no-deref HEAD "$commit"
git for-each-ref --format='delete %(refname)' | git update-ref --no-deref --stdin
git checkout --quiet -b main
rm -rf .git/logs .git/*_HEAD .git/objects/info/commit-graph*
git repack -q -a -d -n
git prune
