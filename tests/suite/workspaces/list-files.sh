# Prints all that a fork must keep of the files that shuffle-files.sh changes. A broken whiteout makes it fail.
set -eo pipefail
cd /usr/include/linux
ls -l > /dev/null
places=(/tmp $(ls -d can netfilter ipset raw.h a b 2> /dev/null || :))
find "${places[@]}" -printf '%p %y %m %T@ %l\n' | sort
find "${places[@]}" -type f -exec cksum {} + | sort
