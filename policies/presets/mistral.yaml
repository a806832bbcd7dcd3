# The Mistral API
network:
  allow:
    - api.mistral.ai
    - mistral.ai
