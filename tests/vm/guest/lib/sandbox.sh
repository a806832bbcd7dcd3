# shellcheck shell=bash

as_user() {
    setpriv --reuid alice --regid alice --init-groups --reset-env "$@"
}

ctl() {
    as_user agentboxctl "$@"
}

# Starts a sandbox that waits for `inside`, and sets SANDBOX to its id.
# Usage: start_sandbox native|container [FLAG]...
start_sandbox() {
    local backend=(--native) name=t$$
    [[ $1 == native ]] || backend=(--image client)
    as_user mkfifo request reply
    # shellcheck disable=SC2016 # For the sandbox's shell.
    ctl run "${backend[@]}" --name "$name" "${@:2}" -- sh -c ': >started
        while read -r command <request; do sh -c "$command" >stdout 2>stderr; echo $? >reply; done' &
    HOLDER=$!
    eventually has_started_or_ended
    [[ -e started ]] || fail "the sandbox did not start"
    SANDBOX=$(ctl status --json | jq -er --arg name "$name" '.sandboxes[] | select(.name == $name).id')
}

has_started_or_ended() {
    [[ -e started || ! -d /proc/$HOLDER ]]
}

# Runs a shell command in the sandbox. What it wrote stays in the files `stdout` and `stderr`.
inside() {
    local status
    echo "$*" >request
    read -r status <reply
    cat stdout
    cat stderr >&2
    return "$status"
}

can_fetch() {
    same "$(inside curl -gsS "$@")" hello
}

# curl's status tells a refusal from a timeout.
cannot_connect() {
    exits 7 inside curl -gsS "$@"
}

# Usage: is_logged JQ_CONDITION
is_logged() {
    ctl deny-log --sandbox "$SANDBOX" --json | tee /dev/stderr | jq -es "any(.enforced and $1)"
}
