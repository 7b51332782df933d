# docker compose -f docker-compose.yml -f docker-compose.http.yml up
services:
  query:
    ports:
      - 127.0.0.1:8080:8080
    environment:
      # A published port reaches the container from outside its loopback, which takes keys.
      MEMROUTER_HTTP_HOST: 0.0.0.0
      MEMROUTER_API_KEYS: ${MEMROUTER_API_KEYS:?the HTTP API needs keys; see docs/deploy.md}
