# The store, and then scratch too, on NFS. Two mounts that share no cache stand for two nodes.
install -d -o tester /srv/export
mkdir /mnt/a /mnt/b
echo '/srv/export 127.0.0.1(rw,async,fsid=0,no_subtree_check)' > /etc/exports
systemctl start nfs-server
mount -t nfs4 -o nosharecache 127.0.0.1:/ /mnt/a
mount -t nfs4 -o nosharecache 127.0.0.1:/ /mnt/b
mv "$tests_home/store" /srv/export/store
mkdir "$tests_home/store"
mount --bind /mnt/a/store "$tests_home/store"
check_the_basics

echo 'export PROOFBOX_TEST_MOUNTS=/mnt/a:/mnt/b' >> variables
run_tests guests::two_writers

echo 'export PROOFBOX_SCRATCH=/mnt/a/scratch' >> variables
expect 'not on a local file system' 'proofbox doctor'
