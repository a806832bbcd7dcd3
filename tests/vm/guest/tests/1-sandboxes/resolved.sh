# shellcheck shell=bash
# nss-resolve asks systemd-resolved over a Unix socket, where no hook would see the name.

VARLINK=/run/systemd/resolve/io.systemd.Resolve

test_a_sandbox_gets_the_hosts_answers() {
    matches "$(</etc/resolv.conf)" '^nameserver 127\.0\.0\.53$'
    use_sandbox native
    same "$(inside dig +short api.test)" 192.0.2.10
    same "$(inside dig +short +tcp api.test AAAA)" 2001:db8::10
}

test_its_sockets_are_out_of_reach() {
    matches "$(</etc/nsswitch.conf)" '^hosts:.* resolve '
    as_user socat -u /dev/null "UNIX-CONNECT:$VARLINK"
    use_sandbox native

    exits 1 inside socat -u /dev/null "UNIX-CONNECT:$VARLINK"
    exits 1 inside resolvectl query other.test
    exits 2 inside getent hosts other.test
    matches "$(inside dig @127.0.0.54 other.test)" NXDOMAIN
    matches "$(inside getent ahostsv4 api.test)" '^192\.0\.2\.10 '
    lacks "$(<"$RECORDS/queries")" 'other\.test'
}
