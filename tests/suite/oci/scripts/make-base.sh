# Writes base.tar: a small tree with a shell, git, the programs that grading runs, and a checkout in /testbed.
top=/tmp/top
mkdir -p $top/tmp $top/usr/bin
ln -s usr/bin $top/bin
cp -a repos/acme/calc $top/testbed
for name in bash sh git patch cat grep mkdir mktemp rm tar find xargs cp touch sleep stat cut head; do
    cp "/usr/bin/$name" $top/usr/bin
    ldd "/usr/bin/$name" | grep -o '/lib[^ ]*' | xargs cp -Ln --parents -t $top
done
tar -cf base.tar -C $top .
