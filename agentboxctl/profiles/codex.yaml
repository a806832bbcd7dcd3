# Codex in an agentbox sandbox. After an edit, check it with: agentboxctl validate
agent:
  command: [codex]
  # Its own sandbox cannot start inside this one, which takes its place.
  args: [--dangerously-bypass-approvals-and-sandbox]

  # The image is built on the first run, and again when the script changes or with --rebuild.
  # Add your project's tools here. With --native, the host's own programs are used instead.
  image: node:22-bookworm-slim
  image_scope: shared
  build_script: |
    apt-get update
    apt-get install -y --no-install-recommends ca-certificates curl git jq less procps ripgrep
    npm install --global @openai/codex

  # Keeps the login and the history between runs, for this project alone.
  persist_home: true

# If one of these keys is set, the agent gets a stand-in for it, and the key stays outside.
# Otherwise, it asks you to log in: choose the device code.
credentials:
  - service: openai
    optional: true
    from: {env: [CODEX_API_KEY, OPENAI_API_KEY]}
    variables: {CODEX_API_KEY: "{key}"}
    # Codex does not read OPENAI_BASE_URL.
    args: [--config, 'openai_base_url="{url}/v1"']

network:
  # `agentboxctl presets` lists more, such as github, npm and pypi.
  presets: [openai]

# Files of the workspace that should look empty inside:
# redact: [.env, "*.pem"]
