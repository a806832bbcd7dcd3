# shellcheck shell=bash
# Request rules, with the daemon and its relay under the unit's restrictions.

RULE='{host: "api.test:8444", methods: [GET]}'
ASK='curl -4sS https://api.test:8444/read; curl -4sS -d secret https://api.test:8444/write'

# A server that the host trusts, and that notes the requests that it gets.
serve_site() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api.test \
        -addext subjectAltName=DNS:api.test -addext basicConstraints=CA:FALSE \
        -keyout /run/site.key -out /run/site.pem
    cat /run/site.pem >>/etc/ssl/certs/ca-certificates.crt
    ENDPOINT=site RECORD=$RECORDS/connections HEADERS=$RECORDS/requests in_world socat \
        OPENSSL-LISTEN:8444,fork,verify=0,key=/run/site.key,cert=/run/site.pem \
        "EXEC:$GUEST/server http" &
    eventually is_listening 8444
}

# Usage: only_reads COMMAND...
only_reads() {
    local output
    output=$("$@" sh -c "$ASK")
    matches "$output" '^hello$'
    matches "$output" 'POST api\.test.*/write is blocked'
}

test_a_read_passes_and_a_write_does_not_natively_and_in_a_labelled_container() {
    serve_site
    only_reads ctl run --native --allow "$RULE" --

    echo "network: {allow: [$RULE]}" >/etc/agentbox/policies/reader.yaml
    systemctl reload agentboxd
    docker run --detach --name reader --runtime agentbox --label agentbox.policy=reader client sleep 600
    only_reads docker exec reader
    systemctl restart agentboxd
    eventually only_reads docker exec reader
    docker rm --force reader

    matches "$(<"$RECORDS/requests")" '^GET /read '
    lacks "$(<"$RECORDS/requests")" 'POST|/write'
}
