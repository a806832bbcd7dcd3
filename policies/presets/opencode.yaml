# OpenCode and its model catalogue
network:
  allow:
    - "*.opencode.ai"
    - models.dev
