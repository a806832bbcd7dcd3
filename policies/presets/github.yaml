# GitHub over HTTPS and SSH, with raw files, release assets and LFS downloads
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
    - github-cloud.githubusercontent.com
