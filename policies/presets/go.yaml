# Go modules and their checksums
network:
  allow:
    - proxy.golang.org
    - sum.golang.org
    # The proxy redirects there for large modules. The rest of the host takes anyone's uploads.
    - {host: storage.googleapis.com, methods: [GET, HEAD], paths: [/proxy-golang-org-prod]}
