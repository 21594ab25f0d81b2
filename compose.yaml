# Plimsoll on Postgres, for trying it out: POSTGRES_PASSWORD=... docker compose up --build
# It has no tokens, so its port is published on this machine's loopback only.
services:
  plimsoll:
    build: .
    image: plimsoll
    command: [serve, --allow-unauthenticated]
    environment:
      DATABASE_URL: postgres://plimsoll@postgres/plimsoll
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      postgres: { condition: service_healthy }
    restart: unless-stopped
    stop_grace_period: 30s

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: plimsoll
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, plimsoll]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
