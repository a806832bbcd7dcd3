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
