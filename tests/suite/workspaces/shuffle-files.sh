# Changes some files below /usr/include/linux and /tmp at random, from the seed $1. Few names are used, so changes meet.
RANDOM=$1
pick() {
    local tops=(/usr/include/linux /usr/include/linux/can /usr/include/linux/netfilter /tmp)
    local names=(can netfilter ipset raw.h a b)
    path=${tops[RANDOM % 4]}/${names[RANDOM % 6]}
    if ((RANDOM % 3 == 0)); then path+=/${names[RANDOM % 6]}; fi
}
for _ in {1..12}; do
    pick; other=$path; pick
    case $((RANDOM % 10)) in
        0) rm -rf "$path" ;;
        1) rm -rf "$path"; mkdir -p "$path" ;;
        2) rm -rf "$path"; echo $RANDOM > "$path" ;;
        3 | 4) mkdir -p "${path%/*}"; echo $RANDOM >> "$path" ;;
        5) mv -T "$other" "$path" ;;
        6) ln -sfT elsewhere "$path" ;;
        7) chmod $((RANDOM % 8))$((RANDOM % 8))0 "$path" ;;
        8) ln -fT "$other" "$path" ;;
        # Neither the size nor the modification time shows this edit.
        9) [ -f "$path" ] && time=$(stat -c %y "$path") && printf $((RANDOM % 10)) 1<> "$path" && touch -d "$time" "$path" ;;
    esac
done 2> /dev/null
exit 0
