# Claude Code in an agentbox sandbox. After an edit, check it with: agentboxctl validate
agent:
  command: [claude]
  # The sandbox takes the place of its permission prompts.
  args: [--dangerously-skip-permissions]

  # The image is built on the first run, and again when the script changes or with --rebuild.
  # Add your project's tools here. With --native, the host's own programs are used instead.
  image: node:22-bookworm-slim
  image_scope: shared
  build_script: |
    apt-get update
    apt-get install -y --no-install-recommends ca-certificates curl git jq less procps ripgrep
    npm install --global @anthropic-ai/claude-code

  # Keeps the login and the history between runs, for this project alone.
  persist_home: true
  # Passed on as they are, if they are set.
  env_passthrough: [CLAUDE_CODE_OAUTH_TOKEN, ANTHROPIC_MODEL]
  env:
    # Telemetry and updates would only be denied.
    - {name: CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC, value: "1"}
    # Without this, it refuses the flag above when run as root.
    - {name: IS_SANDBOX, value: "1"}

# If ANTHROPIC_API_KEY is set, the agent gets a stand-in for it, and the key stays outside.
# Otherwise, it asks you to log in.
credentials:
  - {service: anthropic, optional: true}

network:
  # `agentboxctl presets` lists more, such as github, npm and pypi.
  presets: [anthropic]

# Files of the workspace that should look empty inside:
# redact: [.env, "*.pem"]
