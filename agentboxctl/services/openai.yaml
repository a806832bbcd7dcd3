upstream: https://api.openai.com
header: "Authorization: Bearer {key}"
from: {env: OPENAI_API_KEY}
variables:
  OPENAI_BASE_URL: "{url}/v1"
  OPENAI_API_KEY: "{key}"
