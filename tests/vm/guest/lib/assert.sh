# shellcheck shell=bash

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

same() {
    [[ $1 == "$2" ]] || fail "expected: $2" "found:    $1"
}

# Usage: matches TEXT REGEX
matches() {
    grep -qE -- "$2" <<<"$1" || fail "no line matches '$2' in:" "$1"
}

lacks() {
    ! grep -qE -- "$2" <<<"$1" || fail "a line matches '$2' in:" "$1"
}

# Usage: exits STATUS COMMAND...
exits() {
    local status=0
    "${@:2}" || status=$?
    ((status == $1)) || fail "status $status, not $1: ${*:2}"
}

prints_nothing() {
    local output
    output=$("$@") || return
    echo "$output"
    [[ -z $output ]]
}

eventually() {
    local deadline=$((SECONDS + 180)) output
    until output=$("$@" 2>&1); do
        ((SECONDS < deadline)) || fail "never succeeded: $*" "$output"
        sleep 0.5
    done
}
