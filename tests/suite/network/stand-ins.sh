# Imitates a host and the world beyond it, and then runs its arguments on that host.
# It must start in new user, mount, pid and network namespaces, from which no packet can leave.
set -eu
PATH=$PATH:/usr/sbin:/sbin
here=$(dirname "$0")

mount -t tmpfs tmpfs /run
ip link set lo up
ip netns add world
ip link add wire type veth peer name wire netns world
ip address add 198.51.100.1/24 dev wire
ip link set wire up
ip route add default dev wire
for address in 198.51.100.10/24 198.51.100.11/24 203.0.113.5/32 169.254.77.1/32; do
    ip -n world address add "$address" dev wire
done
ip -n world link set lo up
ip -n world link set wire up

echo 'nameserver 198.51.100.10' > /run/resolv.conf
mount --bind /run/resolv.conf /etc/resolv.conf
echo '127.0.0.1 localhost' > /run/hosts
mount --bind /run/hosts /etc/hosts

# Each of these returns once it listens.
python3 "$here/servers.py" host
ip netns exec world python3 "$here/servers.py" world
"$@"
