# Maven Central
network:
  allow:
    - repo.maven.apache.org
    - repo1.maven.org
