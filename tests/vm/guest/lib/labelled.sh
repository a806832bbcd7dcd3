# shellcheck shell=bash
# A container that Docker starts by itself, through the agentbox runtime.

# Each of its lives begins with a denied connect, fetches once, and goes on dialling.
use_labelled() {
    [[ ! -e /etc/agentbox/policies/web.yaml ]] || return 0
    echo 'network: {allow: [api.test]}' >/etc/agentbox/policies/web.yaml
    systemctl reload agentboxd
    clear_denied_packets
    docker run --detach --name labelled --runtime agentbox --label agentbox.policy=web \
        --restart always --cap-drop NET_RAW client sh -c "
            nc -w 1 $DENIED 80
            trap exit TERM
            [ -p /linger ] || mkfifo /linger
            curl -s other.test file:///linger &
            curl -4sS api.test
            for _ in \$(seq 900); do nc -w 1 $DENIED 80; sleep 1 & wait \$!; done 2>/dev/null"
    has_begun_a_confined_life
}

has_begun_a_confined_life() {
    eventually servers_saw 192.0.2.10:80
    same "$(status_of labelled | jq -c '[.policy, .flags, .denials > 0]')" '["web",[],true]'
    same "$(denied_packets)" 0
    forget_traffic
}
