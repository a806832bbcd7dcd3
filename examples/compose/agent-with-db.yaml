# For /etc/agentbox/policies/.
network:
  presets: [anthropic]
  allow:
    - db:5432 # the service's name on the Compose network
