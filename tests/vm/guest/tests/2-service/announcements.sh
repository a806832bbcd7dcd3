# shellcheck shell=bash
# The system bus and the journal.

BUS=org.agentbox.Daemon1
DAEMON=("$BUS" /org/agentbox/Daemon1 "$BUS")

as_outsider() {
    setpriv --reuid nobody --regid nogroup --clear-groups "$@"
}

test_the_bus_serves_the_group_and_checks_each_caller() {
    use_sandbox native
    matches "$(as_user busctl call "${DAEMON[@]}" GetPolicy s native)" 'api\.test'
    matches "$(exits 1 as_user busctl call "${DAEMON[@]}" Reload 2>&1)" 'only root may'
    matches "$(exits 1 as_outsider busctl call "${DAEMON[@]}" List 2>&1)" 'the group agentbox'
    matches "$(exits 1 as_user busctl call org.freedesktop.DBus / org.freedesktop.DBus \
        RequestName su "$BUS" 4 2>&1)" 'Access denied|not allowed'
}

# A signal that anyone may hear. The bus keeps order, so a listener that has it has all before it.
hears_marker() {
    busctl emit / org.example.Marker "$1"
    grep "member=$1" heard-by-root && grep "member=$1" heard-by-user
}

test_a_denial_goes_to_the_journal_and_as_a_signal_to_root_alone() {
    use_sandbox native
    dbus-monitor --system type=signal >heard-by-root &
    # Refused as a monitor, it falls back to an ordinary subscription.
    as_user dbus-monitor --system type=signal >heard-by-user &
    eventually hears_marker Before

    exits 6 inside curl -sS announced.test
    eventually grep 'announced\.test' heard-by-root
    eventually hears_marker After
    lacks "$(<heard-by-user)" 'Denied|announced'

    eventually is_in_journal
}

is_in_journal() {
    journalctl --output json MESSAGE_ID=7f3c1d9e5b8a4c62a0e4d17b93f6c258 AGENTBOX_NAME=announced.test \
        AGENTBOX_SANDBOX=native "AGENTBOX_ID=$SANDBOX" "AGENTBOX_OWNER=$(id -u alice)" AGENTBOX_KIND=dns \
        AGENTBOX_REASON=unlisted-name AGENTBOX_COMMAND=curl AGENTBOX_ENFORCED=true \
        _SYSTEMD_UNIT=agentboxd.service | grep MESSAGE
}
