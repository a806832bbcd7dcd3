# Ruby gems
network:
  allow:
    - rubygems.org
    - index.rubygems.org
