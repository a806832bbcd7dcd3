# For `promtool test rules`: every alert fires for a host in trouble, and none for a healthy one.
rule_files: [../packaging/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="agentbox",instance="ill"}', values: 0x20}
      - {series: 'agentbox_problems{instance="ill"}', values: 1x20}
      - {series: 'agentbox_sandboxes_flagged{instance="ill"}', values: 1x20}
      - {series: 'agentbox_table_repairs_total{instance="ill"}', values: 0+1x20}
      - {series: 'agentbox_denials_lost_total{instance="ill"}', values: 0+1x20}
      - {series: 'agentbox_denials_total{instance="ill",reason="outage",enforced="true"}', values: 0+1x20}
      - {series: 'agentbox_denials_total{instance="ill",reason="bare-address",enforced="true"}', values: 0+600x20}
      - {series: 'up{job="agentbox",instance="well"}', values: 1x20}
      - {series: 'agentbox_problems{instance="well"}', values: 0x20}
      - {series: 'agentbox_sandboxes_flagged{instance="well"}', values: 0x20}
      - {series: 'agentbox_table_repairs_total{instance="well"}', values: 3x20}
      - {series: 'agentbox_denials_lost_total{instance="well"}', values: 3x20}
      - {series: 'agentbox_denials_total{instance="well",reason="outage",enforced="true"}', values: 3x20}
      - {series: 'agentbox_denials_total{instance="well",reason="bare-address",enforced="true"}', values: 0+6x20}
    alert_rule_test:
      - alertname: AgentboxDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: ill, severity: critical, job: agentbox}
            exp_annotations: {summary: "agentboxd does not answer. Sandboxes stay confined, but have no DNS."}
      - alertname: AgentboxProblem
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: ill, severity: critical}
            exp_annotations: {summary: "agentboxd has a fault. Run agentboxctl status as root."}
      - alertname: AgentboxSandboxFlagged
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations: {summary: "A sandbox's confinement is weakened. Run agentboxctl status as root."}
      - alertname: AgentboxTableFlushed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations: {summary: "Something removed agentbox's nftables rules, and they were put back."}
      - alertname: AgentboxDenialsLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations: {summary: "Some denials were counted but not logged."}
      - alertname: AgentboxOutage
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning, reason: outage, enforced: "true"}
            exp_annotations: {summary: "Allowed lookups keep failing. Check the host's resolver."}
      - alertname: AgentboxManyDenials
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: ill, severity: info, enforced: "true"}
            exp_annotations: {summary: "Sandboxes keep being denied. Run agentboxctl deny-log --summary."}
