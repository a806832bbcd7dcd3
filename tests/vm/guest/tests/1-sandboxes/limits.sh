# shellcheck shell=bash
# Under systemd a limit is a property of a unit, and an out-of-memory kill can stop the whole unit.

start_processes() {
    inside "trap 'kill \$all' EXIT; for _ in \$(seq $1); do sleep 60 & all=\"\$all \$!\"; done"
}

limits_hold() {
    use_sandbox "$1"
    inside dd if=/dev/zero of=/dev/null bs=8M count=1
    exits 137 inside dd if=/dev/zero of=/dev/null bs=128M count=1
    start_processes 4
    exits 2 start_processes 40
    matches "$(<stderr)" fork
    eventually can_fetch api.test
}

test_native_keeps_to_its_memory_and_processes() {
    limits_hold native
}

test_container_keeps_to_its_memory_and_processes() {
    limits_hold container
}
