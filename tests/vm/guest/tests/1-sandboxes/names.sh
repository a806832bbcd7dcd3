# shellcheck shell=bash

# A denied caller is held for less time than emulation may need to write the line. So curl is given
# a FIFO as its second URL, and stays alive on it. It is silenced too: it writes its own error a
# byte at a time, and a late line would land inside that.
# Usage: is_told HOST CURL_ERROR REGEX
is_told() {
    rm -f told errors linger
    as_user mkfifo linger
    inside "curl -gs -w '%{exitcode} ' '$1' file://\$PWD/linger >errors 2>told &"
    eventually grep -E "^agentbox: $3 is blocked" told
    : >linger
    eventually grep "^$2 " errors
}

only_the_listed_name_is_reached() {
    use_sandbox "$1"
    resolvectl flush-caches

    is_told other.test 6 'other\.test'
    is_told 192.0.2.20 7 '192\.0\.2\.20:80'
    can_fetch -4 api.test

    servers_saw 192.0.2.10:80
    lacks "$(<"$RECORDS/queries")" 'other\.test'
    # The sandbox's lookup of api.test may have come from its cache, so the host shows that one is seen.
    dig +short other.test >/dev/null
    matches "$(queries)" 'other\.test'
    resolvectl flush-caches
    eventually is_logged '.kind == "dns" and .name == "other.test" and .command == "curl"'
    eventually is_logged '.kind == "connect" and .address == "192.0.2.20" and .command == "curl"'
}

test_native_reaches_only_the_listed_name() {
    only_the_listed_name_is_reached native
}

test_container_reaches_only_the_listed_name() {
    only_the_listed_name_is_reached container
}

test_ipv6_is_judged_alike() {
    use_sandbox native
    is_told '[2001:db8::20]' 7 '\[2001:db8::20\]:80'
    can_fetch -6 api.test
    servers_saw '[2001:db8::10]:80'
}
