# Runs before the first line of an instance's script, and makes bash report each of that script's commands.
#
# These variables are set before it:
#   __report_prefix  random text that begins each report, so that no patch can hold one
#   __until          where to end the script: test-patch, tests, a line number, or end
#   __checkpoints    if not empty, bash stops itself wherever the changed files are to be listed
#   __tests_begin    if not empty, an argument that tells the observer that the tests begin

# Reports go to the original output, whatever the script redirects.
exec 250>&1

__before_command() {
    local status=$1 line=$2 file=$3 command=${BASH_COMMAND%%$'\n'*}

    # The commands of a file that the script sources, such as conda's, are not its own.
    [ "$file" = "$0" ] || return 0
    builtin printf '\0%s%d %d %.200s\0' "$__report_prefix" "$status" "$line" "$command" >&250

    if [ -n "${__has_just_applied-}" ]; then
        __has_just_applied=
        [ "$__until" != test-patch ] || exit 0
        __checkpoint
    fi
    case $__until in
        [0-9]*) [ "$line" -lt "$__until" ] || __reach_last_line ;;
    esac
    case $command in
        'git apply'*)
            __has_just_applied=yes
            ;;
        *'>>>>> Start Test Output'*)
            [ "$__until" = end ] || exit 0
            __checkpoint
            __tell_observer
            ;;
        *'>>>>> End Test Output'*)
            __checkpoint
            ;;
    esac
    return 0
}

__tell_observer() {
    [ -z "$__tests_begin" ] || /bin/bash -c : "$__tests_begin" || :
}

# An observer that is told goes on with a dry run.
__reach_last_line() {
    [ -n "$__tests_begin" ] || exit 0
    __until=end
    __tell_observer
}

# Only the script's own process can wait for a checkpoint. In a subshell there is none.
__checkpoint() {
    [ -z "$__checkpoints" ] || [ $BASHPID != $$ ] || builtin kill -STOP $$
}

# The last argument of a command becomes `$_`, so passing `$_` last keeps the script's own value.
# With standard error discarded, `set -x` shows nothing of this.
trap '{ __before_command "$?" "$LINENO" "${BASH_SOURCE-}" "$_"; } 2> /dev/null' DEBUG
set -o functrace
