# shellcheck shell=bash
# The daemon is paused while a wall is down, so that it cannot put the wall back.

test_the_hooks_alone_hold_until_the_table_is_put_back() {
    use_sandbox native
    can_fetch -4 api.test
    pause_daemon
    nft delete table inet agentbox

    cannot_connect 192.0.2.20
    can_fetch_again 80
    servers_saw 192.0.2.10:{80,80}
    resume_daemon
    eventually nft list table inet agentbox
}

test_the_kernel_bounds_the_sets_that_packets_fill() {
    eventually nft list set inet agentbox flows4
    same "$(nft list table inet agentbox | grep -c 'size 65535')" 4
}

test_nftables_alone_holds_both_back_ends() {
    local backend
    for backend in native container; do
        use_sandbox $backend
        can_fetch -4 api.test
    done
    pause_daemon
    delete_pins

    for backend in native container; do
        use_sandbox $backend
        forget_traffic
        cannot_connect 192.0.2.21 192.0.2.80 192.0.2.10:8101
        can_fetch_again 8100
        can_fetch 192.0.2.79
        servers_saw 192.0.2.10:8100 192.0.2.79:80
    done

    resume_daemon
    # The next sandbox brings the hooks back.
    ctl run -w /home/alice/work -- true
    for backend in native container; do
        use_sandbox $backend
        eventually is_logged '.address == "192.0.2.21" and .reason == "bare-address"'
    done
}
