# A cluster on one machine. See docs/deploy.md.
name: hivemesh

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-example: &example
  <<: *confined
  build: { context: ../.., dockerfile: deploy/Dockerfile, target: example }

x-node: &node
  <<: *confined
  build: { context: ../.., dockerfile: deploy/Dockerfile, target: node }
  restart: unless-stopped
  stop_grace_period: 70s
  depends_on:
    setup: { condition: service_completed_successfully }
    etcd: { condition: service_started }
  environment:
    HIVEMESH_ETCD: http://etcd:2379
    HIVEMESH_LISTEN: 0.0.0.0:7700
    HIVEMESH_MESH_LISTEN: 0.0.0.0:7701
    HIVEMESH_ACCESS: /secrets/node/access.toml
    HIVEMESH_MESH_CERTS: /secrets/node
    HIVEMESH_DRAIN_DELAY: 3s
    OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4317
    OTEL_EXPORTER_OTLP_PROTOCOL: grpc
    # Jaeger takes only traces.
    OTEL_METRICS_EXPORTER: none
    OTEL_LOGS_EXPORTER: none
  networks: [default, registry]
  tmpfs: [/tmp, "/var/lib/hivemesh:exec,uid=65532,gid=65532"]
  volumes:
    - node-secrets:/secrets/node:ro
    - ./addons:/etc/hivemesh/addons:ro

services:
  setup:
    <<: *example
    command: [sh, /etc/hivemesh/setup.sh, /secrets/private, /secrets/node, /secrets/addon]
    network_mode: none
    volumes:
      - ./setup.sh:/etc/hivemesh/setup.sh:ro
      - private-secrets:/secrets/private
      - node-secrets:/secrets/node
      - addon-secrets:/secrets/addon

  # It has no credentials, so only the nodes share its network.
  etcd:
    <<: *confined
    image: quay.io/coreos/etcd:v3.5.21
    restart: unless-stopped
    command:
      - etcd
      - --data-dir=/var/lib/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --listen-peer-urls=http://127.0.0.1:2380
      - --auto-compaction-retention=5m
    networks: [registry]
    volumes: ["etcd:/var/lib/etcd"]

  front-1:
    <<: *node
    command: [serve, "--roles=front,coordinator", --group=fronts, --advertise=front-1:7701]
  front-2:
    <<: *node
    command: [serve, "--roles=front,coordinator", --group=fronts, --advertise=front-2:7701]
  host-1:
    <<: *node
    command: [serve, /etc/hivemesh/addons, --roles=host, --group=hosts, --advertise=host-1:7701]
  host-2:
    <<: *node
    command: [serve, /etc/hivemesh/addons, --roles=host, --group=hosts, --advertise=host-2:7701]

  # A gRPC addon that joins by itself, and moves to the other host when it loses one.
  words:
    <<: *example
    command: [words]
    restart: unless-stopped
    depends_on:
      setup: { condition: service_completed_successfully }
    environment:
      HIVEMESH_JOIN: host-1:7701,host-2:7701
      HIVEMESH_ADDON_LISTEN: 0.0.0.0:50051
      HIVEMESH_ADDON_ADVERTISE: words:50051
      HIVEMESH_CERTS: /secrets/addon
    volumes: ["addon-secrets:/secrets/addon:ro"]

  balancer:
    <<: *confined
    image: haproxy:3.2-alpine
    restart: unless-stopped
    ports: ["127.0.0.1:7700:7700"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]

networks:
  registry: { internal: true }

volumes:
  etcd:
  private-secrets:
  node-secrets:
  addon-secrets:
