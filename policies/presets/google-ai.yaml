# Gemini: the API and sign-in
network:
  allow:
    - generativelanguage.googleapis.com
    - ai.google.dev
    - aistudio.google.com
    - cloudcode-pa.googleapis.com
    - oauth2.googleapis.com
    # Sign-in asks it for the account's name. The rest of the host takes anyone's uploads.
    - {host: www.googleapis.com, methods: [GET], paths: [/oauth2/v2/userinfo]}
