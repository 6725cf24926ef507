# Makes the checkout and its submodules pristine. Without the refresh, git would write every file anew.
reset='git update-index -q --refresh > /dev/null; git reset -q --hard && git clean -qfdx'
eval "$reset" && git submodule -q foreach --recursive "$reset"
