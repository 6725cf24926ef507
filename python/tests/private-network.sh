# Runs in new user, network and mount namespaces, in a folder that has `hosts` and `www`. It gives them a network with
# one other machine, which serves `www` on port 8080. Everything ends when the input closes.
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin
mount --bind hosts /etc/hosts
ip link set lo up

unshare --net sleep infinity &
other=$!
trap 'kill $other ${server-}' EXIT
while [ "$(readlink /proc/$other/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.01; done
on_other() { nsenter --target $other --net "$@"; }

ip link add ours type veth peer name theirs netns $other
ip address add 10.77.0.1/24 dev ours
ip link set ours up
on_other ip address add 10.77.0.2/24 dev theirs
on_other ip address add 10.77.0.3/24 dev theirs
on_other ip link set theirs up

nsenter --target $other --net python3 -m http.server --directory www 8080 > server.log 2>&1 &
server=$!
until (: < /dev/tcp/10.77.0.2/8080) 2> /dev/null; do sleep 0.05; done
echo started
read -r _ || :
