# shellcheck shell=bash
# Both kinds of range go into nftables interval sets, whose code differs much between kernels.

test_an_address_range_opens_up_to_its_edge() {
    use_sandbox native
    cannot_connect 192.0.2.80
    cannot_connect '"[2001:db8::20]"'
    can_fetch 192.0.2.65
    can_fetch 192.0.2.79
    can_fetch '"[2001:db8::1:5]"'
    servers_saw 192.0.2.{65,79}:80 '[2001:db8::1:5]:80'
}

test_a_port_range_opens_up_to_its_edges() {
    use_sandbox native
    cannot_connect api.test:7999
    cannot_connect api.test:8101
    can_fetch -4 api.test:8000
    can_fetch -4 api.test:8100
    can_fetch -6 api.test:8100
    servers_saw 192.0.2.10:{8000,8100} '[2001:db8::10]:8100'
}
