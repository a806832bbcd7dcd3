# The settings of `agentboxctl serve`. Yours are laid over these, key by key. docs/serve.md explains them.
grpc: 127.0.0.1:50051
rest: 127.0.0.1:8080

sessions:
  max: 1000
  idle_timeout: 30m
  pool: 2
  tenant_quota_mb: 10240
  limits: {cpu_shares: 4096, memory_mb: 4096, pids_limit: 1024, disk_mb: 1024}

executions:
  max_running: 20
  max_waiting: 200
  max_agents: 5
  requests_per_second: 100
  burst: 200
  screen: true

kubernetes:
  lifetime: 24h

history:
  retention: 720h

# A language without them has the limits and times of `python`.
languages:
  python:
    file: code.py
    command: [python3, -u, -B, /workspace/code.py]
    timeout: 10s
    max_timeout: 60s
    limits: {cpu_shares: 512, memory_mb: 256, pids_limit: 50, disk_mb: 100}
  node:
    file: code.js
    command: [node, --max-old-space-size=256, --disallow-code-generation-from-strings, /workspace/code.js]
  bash:
    file: code.sh
    command: [/bin/sh, -e, -u, /workspace/code.sh]
  go:
    file: code.go
    command: [go, run, /workspace/code.go]
    env: {GOTOOLCHAIN: local, CGO_ENABLED: "0"}
    # Each run compiles the standard library anew.
    timeout: 60s
    limits: {cpu_shares: 2048, memory_mb: 1024, pids_limit: 256, disk_mb: 512}
  claude:
    agent: true
    command: [claude, --print, --dangerously-skip-permissions, --output-format, text]
    env: {IS_SANDBOX: "1", CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"}
    timeout: 30m
    max_timeout: 30m
    limits: {cpu_shares: 4096, memory_mb: 4096, pids_limit: 500, disk_mb: 2048}

# Each is a regular expression, and counts only where it is not part of a longer word.
code_patterns:
  container_breakout: {block: true, regex: '/sys/fs/cgroup|release_agent|notify_on_release'}
  host_mount_access: {block: true, regex: '/var/run/(docker|containerd)'}
  kernel_exploit: {block: true, regex: '(?i)dirty.?(cow|pipe)|overlayfs|userfaultfd'}
  reverse_shell: {block: true, regex: '(?i)(nc|ncat|netcat|socat)[ \t]+(.*[ \t])?-[a-z]*[elp][a-z]*|/dev/tcp|bash[ \t]+-i[ \t]*>&'}
  ptrace_attempt: {block: true, regex: '(?i)ptrace|process_vm_(read|write)v'}
  proc_self_access: {regex: '/proc/self/(root|exe|fd|ns|maps|status)'}
  metadata_service: {regex: '169\.254\.169\.254|metadata\.(google|aws)'}
  capability_abuse: {regex: '(?i)cap_(sys_admin|net_raw)|setcap|getcap|capsh'}
  symlink_race: {regex: 'ln[ \t]+-(s|sf|fs)[ \t]+/(proc|sys|dev)'}
  crypto_miner: {regex: '(?i)stratum\+tcp|xmrig|minerd|cryptonight|hashrate'}
output_patterns:
  root_access: {regex: 'root:x:0:0'}
  docker_socket: {regex: 'docker\.sock'}
  containerd_socket: {regex: 'containerd\.sock'}
  kernel_leak: {regex: 'Linux version'}
  host_info_leak: {regex: 'host:'}
