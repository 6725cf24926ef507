# Puts the files that standard input names back as save_tests.sh found them.
xargs -0r rm -rf -- &&
    tar --extract --file=/tmp/proofbox-tests.tar &&
    rm /tmp/proofbox-tests.tar
