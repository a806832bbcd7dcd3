# Example Prometheus rules for `agentboxd --metrics`, scraped as the job "agentbox".
groups:
  - name: agentbox
    rules:
      - alert: AgentboxDown
        expr: up{job="agentbox"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: agentboxd does not answer. Sandboxes stay confined, but have no DNS.
      - alert: AgentboxProblem
        expr: agentbox_problems > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: agentboxd has a fault. Run agentboxctl status as root.
      - alert: AgentboxSandboxFlagged
        expr: agentbox_sandboxes_flagged > 0
        labels: {severity: warning}
        annotations:
          summary: A sandbox's confinement is weakened. Run agentboxctl status as root.
      - alert: AgentboxTableFlushed
        expr: increase(agentbox_table_repairs_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Something removed agentbox's nftables rules, and they were put back.
      - alert: AgentboxDenialsLost
        expr: increase(agentbox_denials_lost_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Some denials were counted but not logged.
      - alert: AgentboxOutage
        expr: rate(agentbox_denials_total{reason="outage"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Allowed lookups keep failing. Check the host's resolver.
      - alert: AgentboxManyDenials
        expr: sum without (reason) (rate(agentbox_denials_total{enforced="true",reason!~"outage|search-suffix"}[5m])) > 5
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Sandboxes keep being denied. Run agentboxctl deny-log --summary.
