# Go modules and their checksums
network:
  allow:
    - proxy.golang.org
    - sum.golang.org
