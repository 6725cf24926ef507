# Runs each tool of a shipped root filesystem. Prints "tcl", and then what a.cc prints.
set -e
for tool in make autoconf automake libtoolize cmake bison flex git patch python3; do
    $tool --version > /dev/null
done
getent services http > /dev/null
getent protocols tcp > /dev/null
echo 'puts -nonewline tcl' | tclsh
g++ a.cc
./a.out
