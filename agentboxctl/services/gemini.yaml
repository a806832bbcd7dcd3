upstream: https://generativelanguage.googleapis.com
header: x-goog-api-key
from: {env: GEMINI_API_KEY}
variables:
  GOOGLE_GEMINI_BASE_URL: "{url}"
  GEMINI_API_KEY: "{key}"
