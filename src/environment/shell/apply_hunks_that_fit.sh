# Applies those hunks of the patch on standard input that fit. It fails only if none does.
output=$(LC_ALL=C git apply --reject --whitespace=nowarn 2>&1)
printf '%s\n' "$output"
applied=$'\n''(Applied patch [^'$'\n'']* cleanly|Hunk #[0-9]+ applied cleanly)\.'
[[ $output =~ $applied ]]
