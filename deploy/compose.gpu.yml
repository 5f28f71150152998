# docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up --build --detach
services:
  denoising:
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
