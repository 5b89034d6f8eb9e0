# The sidecar's image with a shell, dig and curl. It takes the place of that image in any pod.
ARG SIDECAR=localhost/ziti-sidecar:dev
ARG BASE=debian:bookworm-slim

FROM $SIDECAR AS sidecar

FROM $BASE
RUN apt-get update \
 && apt-get install -y --no-install-recommends bind9-dnsutils ca-certificates curl iproute2 nftables \
 && rm -rf /var/lib/apt/lists/*
ARG VERSION=dev
ARG REVISION=""
ARG SOURCE=""
LABEL org.opencontainers.image.title="ziti-sidecar-debug" \
      org.opencontainers.image.description="ziti-sidecar with a shell, dig and curl" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$REVISION" \
      org.opencontainers.image.source="$SOURCE"
COPY --from=sidecar /usr/local/bin/ /usr/local/bin/
COPY --from=sidecar /usr/share/doc/ziti-sidecar/ /usr/share/doc/ziti-sidecar/
RUN ln -s usr/local/bin/ziti-sidecar /entrypoint.sh
WORKDIR /netfoundry
EXPOSE 12496
ENTRYPOINT ["/usr/local/bin/ziti-sidecar"]
CMD ["run"]
