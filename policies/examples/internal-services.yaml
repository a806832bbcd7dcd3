# A test run that needs a company's own services and nothing on the internet.
network:
  allow:
    - git.corp.example:22
    - db.corp.example:5432 # an exact name may resolve to a private address
    - time.corp.example:123/udp
    - 10.20.0.0/16:8000-8100
    - "[fd12:3456::/32]:443"
  deny:
    - 10.20.99.0/24 # production
  mode: enforce
