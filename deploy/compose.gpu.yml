# docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up --build --detach
services:
  denoising:
    environment:
      CSTD_DEVICE: cuda  # Fails at start, where `auto` would quietly take the CPU.
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
