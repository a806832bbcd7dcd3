# No default source: a token for one forge must not go to another when `upstream` is changed.
protocol: git
upstream: https://github.com
username: x-access-token
