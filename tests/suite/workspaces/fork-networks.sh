# Runs among the stand-ins of network.rs, with proofbox as $0. Prints who answers the forks of various workspaces.
targets=(one.test:80 two.test:80 localhost:80 198.51.100.1:80)
workspace() { "$0" workspace "$@"; }
answers() { cut -d ' ' -f 2 | xargs echo "$1:"; }
start() { workspace start --rootfs bookworm-gcc12 --owner $$ --ro-bind "$PWD:/stand-ins" -w /stand-ins "$@"; }
ask_a_fork() {
    fork=$(workspace fork "$1")
    workspace exec "$fork" python3 client.py "${targets[@]:0:${3-4}}" | answers "$2"
    workspace stop "$fork"
}
host_port() {
    workspace list --json "$1" | grep -o '"host_port":[0-9]*' | cut -d : -f 2
}

python3 client.py "${targets[@]}" | answers host
closed=$(start --publish 80)
open=$(start --net outbound)
# There is no route at all to the last target.
ask_a_fork "$closed" 'no network' 3
ask_a_fork "$open" outbound
workspace network "$open" --allow one.test
ask_a_fork "$open" narrowed
workspace network "$open" --none
ask_a_fork "$open" 'cut off'
workspace network "$open" --all
ask_a_fork "$open" opened

fork=$(workspace fork "$closed")
workspace exec "$fork" python3 servers.py sandbox
ports=("127.0.0.1:$(host_port "$fork")" "127.0.0.1:$(host_port "$closed")")
workspace stop "$closed"
python3 client.py "${ports[@]}" | answers ports
workspace stop "$fork" "$open"
