# Has /proofbox fetch from a server on localhost, under several settings. Prints "found" each time that it got an answer.
cd /tmp
python3 -m http.server 8000 2> /dev/null > /dev/null &
until python3 -c 'import socket; socket.create_connection(("127.0.0.1", 8000))' 2> /dev/null; do
    sleep 0.1
done
printf "format = 1\nsuite = 'bookworm'\n" > empty.toml
export PROOFBOX_DEBIAN_MIRROR=http://localhost:8000 PROOFBOX_DEBIAN_SNAPSHOT=http://localhost:8000
for services in 'myhostname files dns' 'myhostname resolve [!UNAVAIL=return] dns' 'mdns4_minimal [NOTFOUND=return] myhostname dns'; do
    echo "hosts: $services" > /etc/nsswitch.conf
    /proofbox rootfs lock empty.toml 2>&1 | grep -q 'HTTP 404'
    echo found
done
