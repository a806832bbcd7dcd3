# shellcheck shell=bash

is_told() {
    docker logs labelled 2>&1 | grep '^agentbox: other\.test is blocked'
}

test_it_is_confined_from_its_first_instruction_and_told_why() {
    use_labelled
    eventually is_told
    same "$(ps -o user:20= -o supgid= --ppid "$(daemon_property MainPID)" | xargs)" 'agentbox-relay -'
}

test_a_reload_changes_its_policy_unless_the_file_is_bad() {
    local file=/etc/agentbox/policies/web.yaml
    use_labelled
    printf 'network:\n  allow: ["*.com"]\n' >$file
    exits 1 systemctl reload agentboxd
    eventually journalctl --unit agentboxd --lines 30 --grep "$file:2:"
    same "$(status_of labelled | jq -c .allow)" '["api.test"]'
    exits 22 curl -fs 127.0.0.1:9469/health

    echo 'network: {allow: [api.test, more.test]}' >$file
    systemctl reload agentboxd
    same "$(status_of labelled | jq -c .allow)" '["api.test","more.test"]'
    curl -fsS 127.0.0.1:9469/health
}

test_it_is_never_open_over_a_restart_of_the_daemon_itself_or_the_engine() {
    use_labelled
    systemctl restart agentboxd
    same "$(status_of labelled | jq -c .flags)" '[]'
    docker restart labelled
    has_begun_a_confined_life
    systemctl restart docker
    has_begun_a_confined_life
}
