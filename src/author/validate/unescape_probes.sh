# Since make 4.3, a probe in $(shell ...) keeps the backslash of its "\#include". No valid C begins a line in that way.
before=
for word; do
    case $before:$word in
        -o:* | -MF:*) ;;
        *:-) sed 's/^\\#/#/' | "$real" "$@"; exit ;;
        *.c | *.cc | *.cpp) ! grep -qs -e '^\\#' -- "$word" || sed -i -e 's/^\\#/#/' -- "$word" ;;
    esac
    before=$word
done
