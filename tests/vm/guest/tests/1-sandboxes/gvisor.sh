# shellcheck shell=bash
# gVisor's own network stack, which Debian's runsc cannot run on the newer kernels of trixie or a lab.

expected_network() {
    [[ $SUITE == bookworm ]] && echo netstack || echo hostinet
}

# Emulation may be so slow that curl has gone before the init finds it, so this may take another try.
names_the_program() {
    is_logged '.kind == "dns" and .name == "other.test" and .command == "curl"' ||
        { ctl exec gvisor curl -s other.test; false; }
}

test_a_sandbox_has_its_policy_its_ports_and_its_lines() {
    local workspace=/home/alice/gvisor output
    as_user mkdir "$workspace"
    echo made-up-key >/run/gvisor.key
    echo "credentials: [{service: anthropic, upstream: 'https://api.test', from: {file: gvisor.key}}]" >/run/gvisor.yaml
    clear_denied_packets
    ENDPOINT=host RECORD=/dev/null socat TCP4-LISTEN:9000,bind=127.0.0.1,reuseaddr,fork "EXEC:$GUEST/server http,nofork" &
    ctl run -d -c /run/gvisor.yaml --runtime runsc --user root --image client --name gvisor -w "$workspace" \
        --allow api.test --allow host:9000 --publish 3000 -- busybox httpd -f -p 127.0.0.1:3000
    SANDBOX=$(status_of gvisor | jq -er .id)
    same "$(status_of gvisor | jq -r .gvisor)" "$(expected_network)"

    # One curl, since each start takes seconds here.
    output=$(ctl exec gvisor sh -c "busybox dmesg; echo made >made; echo x | nc -u -w 1 $DENIED 9
        curl -s -w '%{exitcode}\n' api.test localhost:9000 other.test $DENIED \
            --next -s -o /dev/null -w '%{http_code}\n' \$ANTHROPIC_BASE_URL/v1/messages \
            --next -s -w '%{exitcode}\n' -H 'Host: other.test' api.test >results" 2>&1) || true
    matches "$output" 'Starting gVisor'
    # The broker answers, and refuses a request that has no stand-in.
    matches "$(xargs <"$workspace/results")" '^hello 0 hello 0 6 7 403 56$'
    servers_saw 192.0.2.10:80{,}
    same "$(denied_packets)" 0
    lacks "$(queries)" 'other\.test'
    matches "$output" '^agentbox: other\.test is blocked'
    eventually names_the_program
    eventually is_logged ".kind == \"connect\" and .address == \"$DENIED\""

    same "$(curl -sS localhost:3000/made)" made
    same "$(stat -c %U "$workspace/made")" alice
    ctl stop gvisor
    exits 1 pgrep 'slirp4netns|^exe$'
}

test_a_labelled_container_has_ipv6_and_the_names_of_its_network() {
    local output
    echo 'network: {allow: [api.test]}' >/etc/agentbox/policies/gvisor.yaml
    systemctl reload agentboxd
    clear_denied_packets
    docker network create --ipv6 --subnet 2001:db8:d::/64 gvisor
    ip -netns world route add 2001:db8:d::/64 via 2001:db8::1
    echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
    output=$(exits 7 docker run --rm --runtime agentbox-runsc --label agentbox.policy=gvisor --network gvisor \
        client sh -c "cat /proc/net/dev; curl -6sS api.test; curl -gsS '[2001:db8::20]' $DENIED" 2>&1)
    echo 0 >/proc/sys/net/ipv6/conf/all/forwarding
    docker network rm gvisor
    rm /etc/agentbox/policies/gvisor.yaml
    systemctl reload agentboxd
    [[ $(expected_network) == hostinet ]] || matches "$output" tap0
    servers_saw '[2001:db8::10]:80'
    same "$(denied_packets)" 0
    matches "$output" 'agentbox: \[2001:db8::20\]:80 is blocked'
}
