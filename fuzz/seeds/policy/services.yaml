services:
  - github
domains:
  - example.com
  - "*.example.org"
