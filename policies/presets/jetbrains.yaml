# JetBrains plugins
network:
  allow:
    - plugins.jetbrains.com
    - downloads.marketplace.jetbrains.com
