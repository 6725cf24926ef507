# Fills the current folder with the build context that all of cases.toml share.
umask 022
mkdir -p src/lib src/empty docs logs/keep tree/bin 'with space'
echo a > a.txt
echo b > b.txt
echo hidden > .hidden
echo main > src/main.c
echo lib > src/lib/lib.c
echo object > src/lib/lib.o
echo readme > docs/README.md
echo guide > docs/guide.md
echo log > logs/run.log
echo kept > logs/keep/kept.log
echo tool > tree/bin/tool
echo spaced > 'with space/é.txt'
printf '#!/bin/sh\necho "ran $*"\n' > run.sh
chmod 755 run.sh
chmod 600 src/main.c
chmod 750 src/lib
ln -s lib/lib.c src/link
ln -s /etc/passwd src/absolute
ln -s a.txt link-to-a
export TAR_OPTIONS='--owner 0 --group 0'
tar -cf plain.tar src
tar -czf packed.tgz docs
tar -cJf packed.txz logs
gzip < a.txt > not-a-tar.gz
