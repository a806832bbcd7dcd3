# shellcheck shell=bash
# Inbound rules. Kernels differ in which socket a listener's answer belongs to.

test_an_outsider_reaches_only_the_listed_port() {
    local serve='socat TCP4-LISTEN:3101,fork "EXEC:echo hello" & socat TCP4-LISTEN:3100,fork "EXEC:echo hello"'
    as_user mkdir /home/alice/inbound
    echo 'network: {inbound: [3100]}' >/run/inbound.yaml
    ctl run -d --native --name inbound -w /home/alice/inbound --policy /run/inbound.yaml -- sh -c "$serve"
    SANDBOX=$(status_of inbound | jq -er .id)
    eventually socat -u TCP4:127.0.0.1:3100 -
    eventually socat -u TCP4:127.0.0.1:3101 -
    same "$(in_world socat -u TCP4:192.0.2.1:3100,connect-timeout=30 -)" hello
    exits 1 in_world socat -u TCP4:192.0.2.1:3101,connect-timeout=1 -
    eventually is_logged '.kind == "inbound" and .port == 3101'
    ctl stop inbound
}
