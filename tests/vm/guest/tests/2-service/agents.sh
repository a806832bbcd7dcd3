# shellcheck shell=bash
# agentbox@.service

STATE=/var/lib/agentbox-agents

# The agent notes what it got, and fails at the end of its first life.
describe_agent() {
    cat >"/etc/agentbox/agents/$1.yaml" <<AGENTFILE
native: $2
network: {allow: [api.test]}
agent:
  image: client
  env_passthrough: [WORD]
  command:
    - sh
    - -c
    - |
      curl -s $DENIED
      echo "\$? \$(curl -4sS api.test) \$WORD" >>lives
      [ -e again ] || { : >again; exit 1; }
      exec sleep 600
AGENTFILE
    install -m 600 <(echo WORD=passed) "/etc/agentbox/agents/$1.env"
}

has_lived_twice() {
    same "$(<"$STATE/$1/workspace/lives")" $'7 hello passed\n7 hello passed'
}

test_the_template_runs_confines_and_restarts_an_agent_on_each_back_end() {
    local agent
    describe_agent bare true
    describe_agent boxed false
    install -D -m 644 <(printf '[Service]\nSupplementaryGroups=docker\n') \
        /etc/systemd/system/agentbox@boxed.service.d/docker.conf
    systemctl start agentbox@{bare,boxed}

    for agent in bare boxed; do
        eventually has_lived_twice $agent
        same "$(stat -c %U "$STATE/$agent/workspace/lives")" agentbox-agent
    done
    servers_saw 192.0.2.10:{80,80,80,80}
    systemctl stop agentbox@{bare,boxed}
    same "$(systemctl show --value --property Result agentbox@{bare,boxed} | xargs)" 'success success'
    lacks "$(agentboxctl status)" '^(bare|boxed) '
}

# An upstream that notes the requests that it gets, and the certificate to trust it by.
serve_tracker() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api.test \
        -addext subjectAltName=DNS:api.test -addext basicConstraints=CA:FALSE \
        -keyout /run/tracker.key -out /run/tracker.pem
    ENDPOINT=tracker RECORD=$RECORDS/connections HEADERS=$RECORDS/headers in_world socat \
        OPENSSL-LISTEN:8443,fork,verify=0,key=/run/tracker.key,cert=/run/tracker.pem \
        "EXEC:$GUEST/server http" &
    eventually is_listening 8443
}

test_an_agent_uses_a_credential_of_its_unit_without_seeing_it() {
    local seen=$STATE/keyed/workspace/seen
    serve_tracker
    install -m 600 <(echo the-real-key) /run/tracker.secret
    install -D -m 644 <(printf '[Service]\nLoadCredential=tracker:/run/tracker.secret\n') \
        /etc/systemd/system/agentbox@keyed.service.d/tracker.conf
    echo SSL_CERT_FILE=/run/tracker.pem >/etc/agentbox/agents/keyed.env
    cat >/etc/agentbox/agents/keyed.yaml <<'AGENTFILE'
native: true
credentials:
  - service: tracker
    upstream: https://api.test:8443
    header: X-Key
    variables: {URL: "{url}", KEY: "{key}"}
    from: {systemd: tracker}
agent:
  command:
    - sh
    - -c
    - |
      { curl -sS -H "X-Key: $KEY" "$URL"; env; cat /run/credentials/*/*; } >seeing 2>&1
      mv seeing seen
      exec sleep 600
AGENTFILE
    systemctl start agentbox@keyed
    eventually test -e "$seen"
    matches "$(</run/credentials/agentbox@keyed.service/tracker)" the-real-key
    systemctl stop agentbox@keyed

    matches "$(<"$seen")" '^hello$'
    lacks "$(<"$seen")" the-real-key
    matches "$(<"$RECORDS/headers")" '^[xX]-[kK]ey: the-real-key'
}
