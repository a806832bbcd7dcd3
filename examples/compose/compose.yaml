# An agent that reaches its model and its database, and nothing else.
#
#   sudo cp agent-with-db.yaml /etc/agentbox/policies/ && sudo agentboxctl reload
#   docker compose up -d && docker compose exec agent sh
services:
  agent:
    image: node:22-slim
    command: sleep infinity
    init: true
    restart: always
    runtime: agentbox
    labels:
      agentbox.policy: agent-with-db
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    depends_on: [db]

  # Without the label, a service is not confined.
  db:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: example
