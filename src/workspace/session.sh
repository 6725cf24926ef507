# Runs the line $2 in the shell state that the file $1 holds, and saves the new state there.
# A line that is killed leaves the state as it was. Our own names begin with two underscores.
__state=$1
__line=$2
__inherited=$(compgen -e)
set --

# Prints the commands that bring a new shell into the state of this one.
__save() {
    local __name IFS=$' \t\n'
    builtin echo unset $__inherited
    for __name in $(compgen -v); do
        case $__name in
            __state | __lost | __line | __inherited | __name | __status | __options | _ | IFS | BASH* | COMP_* | EPOCH*) ;;
            DIRSTACK | EUID | FUNCNAME | GROUPS | HISTCMD | LINENO | PIPESTATUS | PPID | RANDOM | SECONDS) ;;
            SHELLOPTS | SRANDOM | UID) ;;
            *) declare -p "$__name" ;;
        esac
    done
    shopt -p
    declare -f
    declare -Fx
    alias -p
    umask -p
    printf 'builtin cd %q || __lost=1; OLDPWD=%q\n%s\n' "$PWD" "${OLDPWD-}" "$__options; set +x"
}

# `set +o` runs in a subshell, where -e is off, so that option is looked up by itself.
trap '{
    __status=$? __options=$(set +o)
    [[ $- != *e* ]] || __options+="; set -e"
    set +eux
    __save > "$__state.$$" && /bin/mv -f "$__state.$$" "$__state"
    exit $__status
} 2> /dev/null' EXIT

shopt -s expand_aliases
[ ! -f "$__state" ] || . "$__state" 2> /dev/null
if [ -n "${__lost-}" ]; then
    echo "proofbox: the session's directory is gone, so nothing was run; it is now in $PWD" >&2
    exit 126
fi
eval "$__line"
