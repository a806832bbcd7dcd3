# shellcheck shell=bash
# The daemon is paused while a wall is down, so that it cannot put the wall back.

nftables_holds_alone() {
    start_sandbox "$1" --allow api.test:8000-8100 --allow api.test --allow 192.0.2.64/28
    can_fetch -4 api.test
    signal_daemon STOP
    delete_pins

    cannot_connect 192.0.2.20
    cannot_connect 192.0.2.80
    cannot_connect 192.0.2.10:8101
    can_fetch 192.0.2.10
    can_fetch 192.0.2.10:8100
    can_fetch 192.0.2.79
    servers_saw 192.0.2.10:{80,80,8100} 192.0.2.79:80

    signal_daemon CONT
    eventually is_logged '.address == "192.0.2.20" and .reason == "bare-address"'
}

test_nftables_alone_holds_a_native_sandbox() {
    nftables_holds_alone native
}

test_nftables_alone_holds_a_container() {
    nftables_holds_alone container
}

test_the_hooks_alone_hold_without_the_table() {
    start_sandbox native --allow api.test
    can_fetch -4 api.test
    signal_daemon STOP
    nft delete table inet agentbox

    cannot_connect 192.0.2.20
    can_fetch 192.0.2.10
    servers_saw 192.0.2.10:{80,80}
}
