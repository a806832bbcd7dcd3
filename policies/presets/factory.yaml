# Factory: the API and sign-in
network:
  allow:
    - api.factory.ai
    - api.workos.com
