# One server with CPU workers, reachable from this host only. For GPUs, add -f compose.cuda.yaml.
name: oarlock

services:
  oarlock:
    image: oarlock:cpu
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: cpu
    command: [oarlock, serve, --state=/var/lib/oarlock/state, --listen=0.0.0.0:7270, --allow-plaintext]
    # Nothing is encrypted, so the ports are published on loopback.
    ports:
      - 127.0.0.1:7270:7270
      - 127.0.0.1:7271:7271
    volumes:
      - state:/var/lib/oarlock
    # Ray's object store lives there, and Docker's default is 64 MB.
    shm_size: 4gb
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # Running jobs take a checkpoint first.
    stop_grace_period: 90s
    healthcheck:
      test: [CMD, oarlock-probe]
      interval: 30s
      timeout: 15s
      start_period: 2m

volumes:
  state:
