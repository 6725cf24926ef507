# Copies the image layout:v1 to every other format that skopeo writes.
copy() {
    skopeo --insecure-policy --tmpdir . copy -q "$@"
}
copy oci:layout:v1 oci-archive:oci.tar:v1
copy oci:layout:v1 docker-archive:saved.tar:localhost/x:1
gzip -k1 saved.tar
copy oci:layout:v1 dir:flat
copy --dest-decompress oci:layout:v1 dir:plain
copy --dest-compress --dest-compress-format zstd dir:plain oci:zstd:v1
grep -rq tar+zstd zstd/blobs
