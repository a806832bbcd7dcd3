# shellcheck shell=bash
# Before Linux 6.12 only the BPF LSM closes these.

is_bound() {
    grep -q "@$1\$" /proc/net/unix
}

test_a_stream_socket_of_the_host_is_out_of_reach() {
    as_user socat -u ABSTRACT-LISTEN:host-stream,fork CREATE:received &
    eventually is_bound host-stream
    start_sandbox native

    exits 1 inside 'echo sandbox | socat -u - ABSTRACT-CONNECT:host-stream'
    matches "$(<stderr)" 'not permitted'
    echo host | as_user socat -u - ABSTRACT-CONNECT:host-stream
    eventually grep host received
    same "$(<received)" host
}

test_a_datagram_socket_of_the_host_is_out_of_reach() {
    as_user socat -u ABSTRACT-RECV:host-datagram CREATE:received &
    eventually is_bound host-datagram
    start_sandbox native

    exits 1 inside 'echo sandbox | socat -u - ABSTRACT-SENDTO:host-datagram'
    matches "$(<stderr)" 'not permitted'
    echo host | as_user socat -u - ABSTRACT-SENDTO:host-datagram
    eventually grep host received
    same "$(<received)" host
}

test_a_sandbox_reaches_its_own() {
    start_sandbox native
    inside 'socat -u ABSTRACT-LISTEN:own CREATE:received &'
    eventually is_bound own
    eventually inside 'echo sandbox | socat -u - ABSTRACT-CONNECT:own'
    eventually grep sandbox received
}
