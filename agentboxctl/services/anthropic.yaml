upstream: https://api.anthropic.com
header: x-api-key
from: {env: ANTHROPIC_API_KEY}
variables:
  ANTHROPIC_BASE_URL: "{url}"
  ANTHROPIC_API_KEY: "{key}"
