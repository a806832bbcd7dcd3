# A coding agent that works on a GitHub project and reads its documentation.
network:
  presets: [anthropic, github]
  allow:
    - "*.docs.example.com"
    - host:11434 # a model served on the host's loopback
  deny:
    - gist.githubusercontent.com # part of the github preset
