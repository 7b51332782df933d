# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
x-gpu: &gpu
  environment:
    MEMROUTER_DEVICE: cuda
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  ingest: *gpu
  query: *gpu
