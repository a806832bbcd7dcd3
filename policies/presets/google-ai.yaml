# Gemini: the API and sign-in
network:
  allow:
    - generativelanguage.googleapis.com
    - ai.google.dev
    - aistudio.google.com
    - cloudcode-pa.googleapis.com
    - oauth2.googleapis.com
