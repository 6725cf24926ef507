# Writes base.tar: a small tree with a shell and a few programs, in which /bin is a link.
top=/tmp/top
mkdir -p $top/usr/bin $top/etc/old/deep $top/root $top/home/app $top/opt
mkdir -m 1777 $top/tmp
ln -s usr/bin $top/bin
for name in bash sh cat chmod cp env find grep id ln ls mkdir mkfifo mv pwd rm sleep stat tar touch; do
    cp "/usr/bin/$name" $top/usr/bin
    ldd "/usr/bin/$name" | grep -o '/lib[^ ]*' | xargs cp -Ln --parents -t $top
done
printf 'root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n' > $top/etc/passwd
printf 'root:x:0:\napp:x:1000:\n' > $top/etc/group
echo old > $top/etc/old/deep/file
tar -cf base.tar -C $top .
