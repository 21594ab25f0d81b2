FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /var/lib/plimsoll --create-home --shell /usr/sbin/nologin plimsoll
COPY --from=build /src/target/release/plimsoll /usr/local/bin/plimsoll
USER 10001
# Beyond loopback the server needs tokens, or --allow-unauthenticated.
ENV PLIMSOLL_LISTEN=0.0.0.0:8080 PLIMSOLL_DATA_DIR=/var/lib/plimsoll
VOLUME /var/lib/plimsoll
EXPOSE 8080
# The second try is for a server with TLS, whose certificate does not name this address.
HEALTHCHECK --interval=10s --timeout=8s --start-period=30s \
    CMD curl -fsS -o /dev/null http://127.0.0.1:8080/readyz || curl -fsSk -o /dev/null https://127.0.0.1:8080/readyz
ENTRYPOINT ["plimsoll"]
CMD ["serve"]
