# GitHub over HTTPS and SSH, with raw files and release assets
network:
  allow:
    - github.com
    - github.com:22
    - api.github.com
    - codeload.github.com
    - raw.githubusercontent.com
    - objects.githubusercontent.com
    - gist.githubusercontent.com
    - release-assets.githubusercontent.com
