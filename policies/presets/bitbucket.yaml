# Bitbucket over HTTPS and SSH
network:
  allow:
    - bitbucket.org
    - bitbucket.org:22
    - api.bitbucket.org
