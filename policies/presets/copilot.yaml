# GitHub Copilot
network:
  allow:
    - github.com
    - api.github.com
    - "*.githubcopilot.com"
    - copilot-proxy.githubusercontent.com
    - origin-tracker.githubusercontent.com
