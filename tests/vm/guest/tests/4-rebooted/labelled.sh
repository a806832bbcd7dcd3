# shellcheck shell=bash

test_it_is_never_open_over_a_reboot() {
    same "$(</var/lib/denied-packets)" 0
    # It may have fetched before this test began.
    eventually has_fetched_since_boot
    same "$(status_of labelled | jq -c '[.policy, .flags, .denials > 0]')" '["web",[],true]'
    same "$(denied_packets)" 0
}

has_fetched_since_boot() {
    docker logs --since "$(awk '$1 == "btime" { print $2 }' /proc/stat)" labelled 2>&1 | grep -x hello
}
