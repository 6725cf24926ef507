# Runs in a sandbox of a guest's root filesystem. Writes its kernel and disk to /out, with /work as the disk's /opt/test.
set -eu
cp /boot/vmlinuz-* /out/kernel
cp /boot/initrd.img-* /out/initrd
mkdir /tmp/tree
tar -C / --one-file-system --exclude='./tmp/*' --exclude='./boot/*' --exclude=./work -c . | tar -C /tmp/tree -x
cp -r /work /tmp/tree/opt/test
cp /work/guests/guest-test.service /tmp/tree/etc/systemd/system/
: > /tmp/tree/etc/machine-id
mke2fs -q -t ext4 -O ^has_journal -d /tmp/tree /out/disk 8G
chmod a+rw /out/*
