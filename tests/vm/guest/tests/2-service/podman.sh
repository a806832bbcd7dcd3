# shellcheck shell=bash
# Podman as Debian sets it up, with crun and systemd's cgroups.

use_podman() {
    ! podman image exists client || return 0
    tar -C /run/client -c . | podman import - client
    # Docker has made the host drop what it forwards for others.
    iptables -I DOCKER-USER -i podman0 -j ACCEPT
    iptables -I DOCKER-USER -o podman0 -j ACCEPT
    same "$(podman info --format '{{.Host.OCIRuntime.Name}} {{.Host.CgroupManager}}')" 'crun systemd'
}

test_the_installed_hook_confines_a_labelled_container_from_its_first_instruction() {
    local script="nc -w 1 $DENIED 80; curl -4sS api.test"
    use_podman
    echo 'network: {allow: [api.test]}' >/etc/agentbox/policies/pod.yaml
    systemctl reload agentboxd
    clear_denied_packets
    same "$(podman run --rm --name hooked --label agentbox.policy=pod client sh -c "$script")" hello
    servers_saw 192.0.2.10:80
    same "$(denied_packets)" 0
    matches "$(agentboxctl deny-log --sandbox hooked)" "$DENIED"

    same "$(podman run --rm client curl -sS "$DENIED")" hello
}

test_it_runs_a_sandbox_through_its_socket() {
    use_podman
    systemctl start podman.socket
    clear_denied_packets
    DOCKER_HOST=unix:///run/podman/podman.sock exits 7 \
        agentboxctl run --image client --allow api.test -- curl -4sS api.test "$DENIED"
    servers_saw 192.0.2.10:80
    same "$(denied_packets)" 0
    prints_nothing podman ps --all --quiet
}
