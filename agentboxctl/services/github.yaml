hosts: ["github.com:443", "api.github.com:443", "uploads.github.com:443"]
username: x-access-token
from: {env: [GH_TOKEN, GITHUB_TOKEN]}
variables: {GH_TOKEN: "{key}", GITHUB_TOKEN: "{key}"}
