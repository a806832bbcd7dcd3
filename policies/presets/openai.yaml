# OpenAI and Codex: the API and sign-in
network:
  allow:
    - api.openai.com
    - openai.com
    - platform.openai.com
    - cdn.openai.com
    - auth.openai.com
    - chatgpt.com
