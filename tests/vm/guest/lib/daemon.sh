# shellcheck shell=bash

SLICE=/sys/fs/cgroup/agentbox.slice
LINKS=/sys/fs/bpf/agentbox/links

daemon_property() {
    systemctl show --value --property "$1" agentboxd
}

signal_daemon() {
    kill "-$1" "$(daemon_property MainPID)"
}

# Until the test ends, or resume_daemon.
pause_daemon() {
    systemctl service-watchdogs no
    trap resume_daemon EXIT
    signal_daemon STOP
}

resume_daemon() {
    signal_daemon CONT
    trap - EXIT
    systemctl service-watchdogs yes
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
