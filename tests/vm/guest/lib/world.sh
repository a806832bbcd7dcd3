# shellcheck shell=bash
# The servers, in a network namespace behind a veth, and what they received.

RECORDS=/run/world

in_world() {
    systemd-run --quiet --property NetworkNamespacePath=/run/netns/world -- "$@"
}

start_world() {
    local endpoint
    mkdir "$RECORDS"
    ip netns add world
    ip link add uplink type veth peer name eth0 netns world
    ip address add 192.0.2.1/24 dev uplink
    ip address add 2001:db8::1/64 dev uplink nodad
    {
        printf 'address add %s dev eth0\n' 192.0.2.{10,20,53,65,79,80}/24
        printf 'address add %s dev eth0 nodad\n' 2001:db8::{10,20,1:5}/64
    } | ip -netns world -batch -
    ip -netns world link set eth0 up
    ip link set uplink up

    serve_names 192.0.2.53 --host-record=api.test,192.0.2.10,2001:db8::10 \
        --host-record=other.test,192.0.2.20,2001:db8::20
    for endpoint in 192.0.2.{10,20,65,79,80}:80 192.0.2.10:{7999,8000,8100,8101} \
        '[2001:db8::'{10,20,1:5}']:80' '[2001:db8::10]:'{8100,8101}; do
        serve "$endpoint" http
    done
    serve 192.0.2.10:7 echo
}

serve_names() {
    in_world dnsmasq --keep-in-foreground --user=root --pid-file= --no-resolv --no-hosts \
        --bind-interfaces --listen-address="$1" --local=/test/ --local-ttl=600 \
        --log-queries --log-facility="$RECORDS/queries" "${@:2}"
    eventually is_listening "$1:53"
}

serve() {
    local family=4
    [[ $1 != \[* ]] || family=6
    in_world env ENDPOINT="$1" RECORD="$RECORDS/connections" \
        socat "TCP$family-LISTEN:${1##*:},bind=${1%:*},reuseaddr,fork" "EXEC:$GUEST/server $2,nofork"
    eventually is_listening "$1"
}

is_listening() {
    [[ $(ss --net world -Hltn src "$1") ]]
}

open_connections() {
    ss --net world -Htn state established
}

forget_traffic() {
    : >"$RECORDS/connections"
    : >"$RECORDS/queries"
    resolvectl flush-caches
}

# Holds that the servers accepted these connections, in this order, and no other.
servers_saw() {
    same "$(<"$RECORDS/connections")" "$(printf '%s\n' "$@")"
}

queries() {
    grep -F 'query[' "$RECORDS/queries"
}
