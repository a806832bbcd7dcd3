# JetBrains AI: the API and sign-in
network:
  allow:
    - api.jetbrains.ai
    - api.app.prod.grazie.aws.intellij.net
    - account.jetbrains.com
    - oauth.account.jetbrains.com
    - download.jetbrains.com
