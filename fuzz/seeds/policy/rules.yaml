network:
  presets: [github]
  allow:
    - api.example.com
    - "*.example.org"
    - bücher.example:8000-8100
    - ntp.example.com:123/udp
    - 203.0.113.0/24
    - "[2001:db8::1]:443"
    - host:11434
  deny:
    - bad.example.org
    - 203.0.113.7:22
  mode: audit
