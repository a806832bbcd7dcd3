# Images from Docker Hub
network:
  allow:
    - registry-1.docker.io
    - auth.docker.io
    - production.cloudfront.docker.com
    - production.cloudflare.docker.com
