# From the repository's root: docker build -f kubernetes/Dockerfile -t REGISTRY/agentbox:0.1.0 .
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN make programs

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates nftables \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/agentboxd /src/target/release/agentboxctl /usr/bin/
