# Hermes Agent
network:
  allow:
    - hermes-agent.nousresearch.com
