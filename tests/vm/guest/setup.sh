# shellcheck shell=bash
# What an administrator would do before a user's first run.

set_up() {
    groupadd --system agentbox
    useradd --create-home --groups agentbox,docker alice
    install_agentbox
    import_image &
    start_world
    resolvectl dns uplink 192.0.2.53
    wait $!
    start_daemon
}

install_agentbox() {
    ln -s "$GUEST"/../agentbox{d,ctl} /usr/bin
    cat >/etc/systemd/system/agentboxd.service <<UNIT
[Service]
Environment=AGENTBOXD_LOG=$AGENTBOXD_LOG
ExecStart=agentboxd
UNIT
}

import_image() {
    local root=/run/client applet
    mkdir -p "$root/bin"
    ldd /usr/bin/{busybox,curl} | grep -oE '/[^ :]+' | sort -u | xargs cp --parents -t "$root"
    for applet in sh nc; do
        ln -s /usr/bin/busybox "$root/bin/$applet"
    done
    tar -C "$root" -c . | docker import - client
}
