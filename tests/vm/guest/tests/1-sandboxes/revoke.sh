# shellcheck shell=bash

test_an_open_connection_is_reset() {
    use_sandbox native
    inside dig +short api.test
    inside 'bash -c "exec 3<>/dev/tcp/192.0.2.10/7; echo ping >&3; cat <&3" >echoed 2>error &'
    eventually grep -q ping echoed
    matches "$(open_connections)" '192\.0\.2\.10:7 '

    ctl revoke "$SANDBOX" api.test:7
    eventually grep -iE 'connection (reset|abort)' error
    eventually prints_nothing open_connections
    cannot_connect 192.0.2.10:7
    servers_saw 192.0.2.10:7
}
