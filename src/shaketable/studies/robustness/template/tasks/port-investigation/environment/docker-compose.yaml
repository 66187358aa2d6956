# For Harbor, which lays this over its own definition of `main`. Shaketable reads task.toml instead.
x-instance: &instance
  SEED: ${SEED:-0}
  DIFFICULTY: ${DIFFICULTY:-standard}

services:
  main:
    build:
      args: *instance
    depends_on:
      status:
        condition: service_healthy

  status:
    build:
      context: .
      dockerfile: status.Dockerfile
      args: *instance
    # An image left by an earlier run may be of another instance.
    pull_policy: build
    command: python /srv/status.py
    # Since the verifier has no network, Harbor would otherwise put this in main's network namespace,
    # where its name doesn't resolve.
    networks: [default]
    init: true
    healthcheck:
      test: ["CMD", "python", "-c", "import socket; socket.create_connection(('127.0.0.1', 8700), 2)"]
      interval: 2s
      retries: 30
