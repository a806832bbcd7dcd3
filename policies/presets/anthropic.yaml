# Claude: the API, sign-in and downloads
network:
  allow:
    - api.anthropic.com
    - anthropic.com
    - claude.ai
    - claude.com
    - platform.claude.com
    - downloads.claude.ai
