# A secured cluster on one machine: a router, two coordinators, and six storage nodes in three zones.
#
#   docker compose -f infra/compose.yaml up -d
#   docker compose -f infra/compose.yaml exec router sextant keys show admin
#   docker compose -f infra/compose.yaml exec router sextant status
#
# Each volume holds one node's configuration, certificate and data, and no other node's secret.

x-image: &image
  image: ${SEXTANT_IMAGE:-sextant}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *image
  restart: unless-stopped
  stop_grace_period: 20s
  depends_on:
    init: { condition: service_completed_successfully }
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

x-environment: &environment
  SEXTANT_CONFIG: cluster.toml
  SEXTANT_LOG_FORMAT: json

services:
  # Makes the certificates and the admin key at the first start, and does nothing at later ones.
  # New volumes belong to root, so it runs as root, with no network, and hands them over.
  init:
    <<: *image
    build: { context: .., dockerfile: infra/Dockerfile }
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    network_mode: none
    healthcheck: { disable: true }
    command:
      - init
      - --out=/cluster
      - --if-absent
      - --owner=65532
      - --plain-http
      - --router=router
      - --coordinator=coordinator-1,coordinator-2
      - --storage=a=storage-a1,a=storage-a2
      - --storage=b=storage-b1,b=storage-b2
      - --storage=c=storage-c1,c=storage-c2
    volumes:
      - admin:/cluster/admin
      - router:/cluster/router
      - coordinator-1:/cluster/coordinator-1
      - coordinator-2:/cluster/coordinator-2
      - storage-a1:/cluster/storage-a1
      - storage-a2:/cluster/storage-a2
      - storage-b1:/cluster/storage-b1
      - storage-b2:/cluster/storage-b2
      - storage-c1:/cluster/storage-c1
      - storage-c2:/cluster/storage-c2

  router:
    <<: *node
    command: router
    environment: { <<: *environment, SEXTANT_NAME: router, SEXTANT_KEYS: keys.toml }
    volumes: ["router:/var/lib/sextant"]
    ports: ["127.0.0.1:${SEXTANT_PORT:-8000}:8000"]

  coordinator-1:
    <<: *node
    command: coordinator
    environment: { <<: *environment, SEXTANT_NAME: coordinator-1 }
    volumes: ["coordinator-1:/var/lib/sextant"]

  coordinator-2:
    <<: *node
    command: coordinator
    environment: { <<: *environment, SEXTANT_NAME: coordinator-2 }
    volumes: ["coordinator-2:/var/lib/sextant"]

  storage-a1:
    <<: *node
    command: storage
    environment: { <<: *environment, SEXTANT_NAME: storage-a1 }
    volumes: ["storage-a1:/var/lib/sextant"]

  storage-a2:
    <<: *node
    command: storage
    environment: { <<: *environment, SEXTANT_NAME: storage-a2 }
    volumes: ["storage-a2:/var/lib/sextant"]

  storage-b1:
    <<: *node
    command: storage
    environment: { <<: *environment, SEXTANT_NAME: storage-b1 }
    volumes: ["storage-b1:/var/lib/sextant"]

  storage-b2:
    <<: *node
    command: storage
    environment: { <<: *environment, SEXTANT_NAME: storage-b2 }
    volumes: ["storage-b2:/var/lib/sextant"]

  storage-c1:
    <<: *node
    command: storage
    environment: { <<: *environment, SEXTANT_NAME: storage-c1 }
    volumes: ["storage-c1:/var/lib/sextant"]

  storage-c2:
    <<: *node
    command: storage
    environment: { <<: *environment, SEXTANT_NAME: storage-c2 }
    volumes: ["storage-c2:/var/lib/sextant"]

volumes:
  admin:
  router:
  coordinator-1:
  coordinator-2:
  storage-a1:
  storage-a2:
  storage-b1:
  storage-b2:
  storage-c1:
  storage-c2:
