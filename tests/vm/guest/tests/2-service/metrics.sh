# shellcheck shell=bash

test_promtool_accepts_the_metrics_and_the_alerts_fire() {
    local metrics name
    same "$(curl -fsS 127.0.0.1:9469/health)" ok
    metrics=$(curl -fsS 127.0.0.1:9469/metrics)
    promtool check metrics <<<"$metrics"
    promtool test rules "$GUEST/alerts-test.yaml"
    grep -oE 'agentbox_\w+' /usr/share/doc/agentbox/alerts.yaml | while read -r name; do
        matches "$metrics" "^${name}[ {]"
    done
}
