# Runs each tool of a shipped root filesystem. Prints "tcl", and then what a.cc prints.
set -e
for tool in make autoconf automake libtoolize cmake bison flex git patch python3; do
    $tool --version > /dev/null
done
echo 'puts -nonewline tcl' | tclsh
g++ a.cc
./a.out
