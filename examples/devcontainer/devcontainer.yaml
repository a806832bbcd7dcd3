# For /etc/agentbox/policies/. Add the hosts of your package registries.
network:
  presets: [anthropic, github, vscode]
