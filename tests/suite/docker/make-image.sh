# Writes small.tar: a tree with a shell and a few programs, and without bash or tar.
top=/tmp/top
mkdir -p $top/tmp $top/usr/bin $top/etc
chmod 1777 $top/tmp
ln -s usr/bin $top/bin
printf '%s\n' root:x:0:0::/root:/bin/sh guest:x:1000:1000::/tmp:/bin/sh > $top/etc/passwd
printf '%s\n' root:x:0: guest:x:1000: > $top/etc/group
for name in sh cat echo id ls mkdir readlink sleep stat tty; do
    cp "/usr/bin/$name" $top/usr/bin
    ldd "/usr/bin/$name" | grep -o '/lib[^ ]*' | xargs cp -Ln --parents -t $top
done
tar -cf small.tar -C $top .
