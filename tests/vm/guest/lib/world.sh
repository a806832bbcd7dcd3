# shellcheck shell=bash
# The servers, in a network namespace behind a veth, and what they received.

RECORDS=/run/world
DENIED=192.0.2.20

in_world() {
    nsenter --net=/run/netns/world "$@"
}

start_world() {
    local endpoint endpoints=(
        192.0.2.{10,20,21,65,79,80}:80 192.0.2.10:{7999,8000,8100,8101}
        '[2001:db8::'{10,20,1:5}']:80' '[2001:db8::10]:8100'
    )
    mkdir "$RECORDS"
    ip netns add world
    ip link add uplink type veth peer name eth0 netns world
    ip address add 192.0.2.1/24 dev uplink
    ip address add 2001:db8::1/64 dev uplink nodad
    {
        printf 'address add %s dev eth0\n' 192.0.2.{10,20,21,53,65,79,80}/24
        printf 'address add %s dev eth0 nodad\n' 2001:db8::{10,20,1:5}/64
    } | ip -netns world -batch -
    ip -netns world link set eth0 up
    ip link set uplink up

    in_world nft -f - <<RULES
table ip world {
    counter denied {}
    chain input {
        type filter hook input priority 0
        ip daddr $DENIED counter name denied
    }
}
RULES

    in_world dnsmasq --user=root --pid-file= --no-resolv --no-hosts --local=/test/ --local-ttl=600 \
        --bind-interfaces --listen-address=192.0.2.53 --log-queries --log-facility="$RECORDS/queries" \
        --host-record=api.test,192.0.2.10,2001:db8::10 --host-record="other.test,$DENIED,2001:db8::20"
    for endpoint in "${endpoints[@]}"; do
        serve "$endpoint" http &
    done
    serve 192.0.2.10:7 echo &
    eventually are_listening $((${#endpoints[@]} + 2))
}

# The next boot reads this.
stop_world() {
    denied_packets >/var/lib/denied-packets
}

serve() {
    local family=4
    [[ $1 != \[* ]] || family=6
    ENDPOINT=$1 RECORD=$RECORDS/connections exec nsenter --net=/run/netns/world \
        socat "TCP$family-LISTEN:${1##*:},bind=${1%:*},reuseaddr,fork" "EXEC:$GUEST/server $2,nofork"
}

are_listening() {
    (($(ss --net world -Hltn | wc -l) == $1))
}

is_listening() {
    ss --net world -Hltn "sport = $1" | grep .
}

# Of any kind, since the boot or clear_denied_packets.
denied_packets() {
    in_world nft list counter ip world denied | grep -oP 'packets \K\d+'
}

open_connections() {
    ss --net world -Htn state established
}

forget_traffic() {
    : >"$RECORDS/connections"
    : >"$RECORDS/queries"
}

# Holds that the servers accepted these connections, in this order, and no other.
servers_saw() {
    same "$(<"$RECORDS/connections")" "$(printf '%s\n' "$@")"
}

queries() {
    grep -F 'query[' "$RECORDS/queries"
}

# Shows first that the counter works, and that only a firewall keeps it at zero.
clear_denied_packets() {
    in_world nft reset counter ip world denied >/dev/null
    exits 7 curl -s "$DENIED:9"
    matches "$(in_world nft reset counter ip world denied)" 'packets [1-9]'
}
