# shellcheck shell=bash

SLICE=/sys/fs/cgroup/agentbox.slice
LINKS=/sys/fs/bpf/agentbox/links

# Also undoes what an earlier test did to the daemon.
start_daemon() {
    systemctl start agentboxd
    signal_daemon CONT
    eventually daemon_has_settled
    systemctl --quiet is-active agentboxd
}

daemon_has_settled() {
    agentboxctl status || ! systemctl is-active agentboxd
}

signal_daemon() {
    systemctl kill --signal "$1" agentboxd
}

attached_hooks() {
    bpftool cgroup show "$SLICE"
}

pinned_hooks() {
    ls "$LINKS"
}

delete_pins() {
    rm "$LINKS"/*
    eventually prints_nothing attached_hooks
}
