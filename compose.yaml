# A secured three-node cluster on one machine, which forms itself: docker compose up -d --build
# Every step is safe to repeat. docs/install.md says how to use it.
name: ferry

x-container: &container
  image: ferry:local
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *container
  command: [serve]
  restart: unless-stopped
  # A node takes its container's limit as its memory budget.
  mem_limit: 1g
  stop_grace_period: 2m
  depends_on:
    certificates: {condition: service_completed_successfully}
  # This passes once the cluster has formed, and the node reaches its leader.
  healthcheck:
    test: [CMD, ferry, topic, list]
    interval: 5s
    timeout: 20s
    start_period: 5m

x-cluster: &cluster
  FERRY_JOIN: ferry1:8081,ferry2:8081,ferry3:8081
  FERRY_ADMIN_SECRET_FILE: /etc/ferry/admin.secret
  FERRY_PEER_CA: /etc/ferry/ca.pem
  # With this, `docker compose exec ferry1 ferry ...` acts with the node's certificate.
  FERRY_CA: /etc/ferry/ca.pem

services:
  # The authority's key stays in the volume `admin`, which no node sees.
  certificates:
    <<: *container
    build: .
    pull_policy: build
    entrypoint: [sh, -ec]
    command:
      - |
        cd /var/lib/ferry
        ferry cert init certs --host ferry1 --host ferry2 --host ferry3
        umask 077
        [ -s admin.secret ] || od -An -N16 -tx1 </dev/urandom | tr -d ' ' >admin.secret
        cp -p admin.secret certs/ca.pem certs/ferry1*.pem certs/ferry2*.pem certs/ferry3*.pem /etc/ferry/
    volumes: ["admin:/var/lib/ferry", "tls:/etc/ferry"]

  ferry1:
    <<: *node
    environment:
      <<: *cluster
      FERRY_NAME: ferry1
      FERRY_SERVER: ferry1:8081
      FERRY_ADVERTISE: ferry1:8081
      FERRY_PEER_ADVERTISE: ferry1:8082
      FERRY_HTTP_ADVERTISE: 127.0.0.1:8083
      # For classic clients on the host. Delete it from each node if they run in this network instead.
      FERRY_CLASSIC_ADDRESS: 127.0.0.1:8081
      FERRY_TLS_CERT: /etc/ferry/ferry1.pem
      FERRY_TLS_KEY: /etc/ferry/ferry1-key.pem
    volumes: ["data1:/var/lib/ferry", "tls:/etc/ferry:ro"]
    ports: ["127.0.0.1:8081:8081", "127.0.0.1:8083:8083"]

  ferry2:
    <<: *node
    environment:
      <<: *cluster
      FERRY_NAME: ferry2
      FERRY_SERVER: ferry2:8081
      FERRY_ADVERTISE: ferry2:8081
      FERRY_PEER_ADVERTISE: ferry2:8082
      FERRY_HTTP_ADVERTISE: 127.0.0.1:8093
      FERRY_CLASSIC_ADDRESS: 127.0.0.1:8091
      FERRY_TLS_CERT: /etc/ferry/ferry2.pem
      FERRY_TLS_KEY: /etc/ferry/ferry2-key.pem
    volumes: ["data2:/var/lib/ferry", "tls:/etc/ferry:ro"]
    ports: ["127.0.0.1:8091:8081", "127.0.0.1:8093:8083"]

  ferry3:
    <<: *node
    environment:
      <<: *cluster
      FERRY_NAME: ferry3
      FERRY_SERVER: ferry3:8081
      FERRY_ADVERTISE: ferry3:8081
      FERRY_PEER_ADVERTISE: ferry3:8082
      FERRY_HTTP_ADVERTISE: 127.0.0.1:8103
      FERRY_CLASSIC_ADDRESS: 127.0.0.1:8101
      FERRY_TLS_CERT: /etc/ferry/ferry3.pem
      FERRY_TLS_KEY: /etc/ferry/ferry3-key.pem
    volumes: ["data3:/var/lib/ferry", "tls:/etc/ferry:ro"]
    ports: ["127.0.0.1:8101:8081", "127.0.0.1:8103:8083"]

volumes:
  admin:
  tls:
  data1:
  data2:
  data3:
