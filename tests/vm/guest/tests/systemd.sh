# shellcheck shell=bash

policy_holds() {
    forget_traffic
    cannot_connect 192.0.2.20
    can_fetch "$1" -4
    servers_saw 192.0.2.10:80
}

leftovers() {
    systemctl list-units --all --plain --no-legend 'agentbox-*'
    find "$SLICE" -mindepth 1 -type d
    nft list table inet agentbox | awk '$1 ~ /^(set|map)$/ { set = $2 } /elements/ && set != "slice"'
    curl -sS --unix-socket /run/docker.sock 'http://docker/containers/json?all=1' | jq '.[].Names'
}

lives_in_a_slice_and_leaves_nothing() {
    start_sandbox "$1" --allow api.test --allow api.test:8000-8100 --allow 192.0.2.64/28
    local unit=agentbox-$SANDBOX.slice
    same "$(systemctl show --value -p ControlGroup "$unit")" "/agentbox.slice/$unit"
    matches "$(systemctl status --no-pager --full "$unit")" '─[0-9]+ sh -c '

    systemctl daemon-reload
    policy_holds api.test

    signal_daemon KILL
    eventually systemctl is-failed agentboxd
    policy_holds 192.0.2.10
    start_daemon
    policy_holds 192.0.2.10
    policy_holds api.test

    # A container's set elements are in its own network namespace, and go with it.
    [[ $1 == container ]] || matches "$(leftovers)" '192\.0\.2\.10'
    ctl stop "$SANDBOX"
    eventually prints_nothing leftovers
}

test_native_outlives_a_reload_and_a_crash_and_leaves_nothing() {
    lives_in_a_slice_and_leaves_nothing native
}

test_container_outlives_a_reload_and_a_crash_and_leaves_nothing() {
    lives_in_a_slice_and_leaves_nothing container
}

test_a_run_that_ends_by_itself_leaves_nothing() {
    exits 3 ctl run --allow api.test -- sh -c 'curl -sS api.test && exit 3'
    eventually prints_nothing leftovers
}
