# Prints a line for each thing that grading needs and this image lacks.
# The first argument is the checkout. The others are files that must be there.
shopt -s dotglob nullglob
entries=("$1"/*)
[ ${#entries[@]} != 0 ] || echo "checkout at $1"
for tool in git patch tar cat cut head mkdir mktemp rm touch xargs; do
    type -P $tool > /dev/null || echo $tool
done
for file in "${@:2}"; do
    [ -s "$file" ] || echo "$file"
done
