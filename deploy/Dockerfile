# From the top of a checkout: docker build -f deploy/Dockerfile -t hivemesh:0.2.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
# .cargo/ comes along: its protoc script stands in for a protobuf compiler.
COPY . .
RUN cargo build --locked --release && strip target/release/hivemesh

FROM build AS build-example
RUN cargo build --locked --release --package hivemesh-addon-sdk --example words

# Child processes need /bin/sh, and tini reaps those that they leave behind.
FROM debian:bookworm-slim AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --create-home --home-dir /var/lib/hivemesh hivemesh
COPY --from=build /src/target/release/hivemesh /usr/local/bin/
COPY LICENSE-MIT /usr/share/doc/hivemesh/
WORKDIR /var/lib/hivemesh

# For the Compose file: the SDK's example addon, and folders whose owner its volumes inherit.
FROM base AS example
COPY --from=build-example /src/target/release/examples/words /usr/local/bin/
RUN install -d -o 65532 -g 65532 -m 700 /secrets/private /secrets/node /secrets/addon
USER 65532:65532
ENTRYPOINT ["tini", "--"]

FROM base AS node
USER 65532:65532
EXPOSE 7700 7701
ENTRYPOINT ["tini", "--", "hivemesh"]
CMD ["--help"]
