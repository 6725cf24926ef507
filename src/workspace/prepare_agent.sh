# Saves standard input as the statement, and makes the folder for artifacts. Then fails unless the agent's program,
# and its interpreter if it is a script, can be found.
statement=$1 artifacts=$2 directory=$3 search_path=$4 agent=$5
cat > "$statement"
mkdir -p "$artifacts"
cd "$directory"
PATH=$search_path

find_program() {
    local path
    if ! path=$(type -P -- "$1") || [ ! -x "$path" ]; then
        echo "there is no program $1" >&2
        exit 1
    fi
    echo "$path"
}

program=$(find_program "$agent")
read -rn 256 first_line < "$program" || :
if [[ $first_line == '#!'* ]]; then
    read -r interpreter argument _ <<< "${first_line#??}"
    find_program "$interpreter"
    # The argument of env is the real interpreter, unless it is an option or sets a variable.
    if [[ $interpreter == */env && $argument != -* && $argument != *=* ]]; then
        find_program "$argument"
    fi
fi
