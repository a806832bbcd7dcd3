# Pi, which has no hosts of its own: add your model provider's preset
network:
  allow: []
