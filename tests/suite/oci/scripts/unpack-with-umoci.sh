# Adds two layers of umoci's own making to the image layout:v1, and lists its tree as umoci unpacks it.
umoci unpack --rootless --image layout:v1 first
(
    cd first/rootfs
    rm -r no special-*
    echo changed > spared
    ln spared usr/spared
    mkdir -p "$(seq -s / 60)"
)
umoci repack --image layout:v1 first

mkdir inserted
echo new > inserted/new
umoci insert --rootless --image layout:v1 --opaque inserted /renewed

umoci unpack --rootless --image layout:v1 whole
# proofbox lets the owner read everything, so the reference must too.
unshare -r chmod u+r whole/rootfs/shut/secret
unshare -r chmod u+rx whole/rootfs/shut
unshare -r whole/rootfs/show whole/rootfs
unshare -r rm -r first whole
