# Goes on top of compose.yaml, and makes a worker of each GPU.
services:
  oarlock:
    image: oarlock:cuda
    build:
      target: cuda
    # With --device=gpu, a card that cannot be used is an error, and not a slow job.
    command: [oarlock, serve, --state=/var/lib/oarlock/state, --listen=0.0.0.0:7270, --allow-plaintext, --device=gpu]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
