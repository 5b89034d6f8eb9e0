# Any image with Go, a shell and a CA bundle will do as the builder.
ARG BUILDER=golang:1.26

FROM --platform=$BUILDPLATFORM $BUILDER AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.version=$VERSION" \
      -o /out/usr/local/bin/ziti-sidecar ./cmd/ziti-sidecar
RUN mkdir -p /out/usr/share/doc/ziti-sidecar \
 && GOOS=linux GOARCH=$TARGETARCH sh .ci/licenses.sh > /out/usr/share/doc/ziti-sidecar/THIRD_PARTY_LICENSES.txt
# The links are the paths by which pod specs call the openziti/ziti-tunnel image.
RUN ln -s ziti-sidecar /out/usr/local/bin/ziti \
 && ln -s usr/local/bin/ziti-sidecar /out/entrypoint.sh \
 && mkdir -p /out/netfoundry /out/etc/ssl/certs \
 && cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/

# The user is root, which tproxy needs. With --capture=listen or none, any user will do.
FROM scratch
ARG VERSION=dev
ARG REVISION=""
ARG SOURCE=""
LABEL org.opencontainers.image.title="ziti-sidecar" \
      org.opencontainers.image.description="Gives a Kubernetes pod access to an OpenZiti network" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$REVISION" \
      org.opencontainers.image.source="$SOURCE"
COPY --from=build /out/ /
ENV PATH=/usr/local/bin
WORKDIR /netfoundry
EXPOSE 12496
ENTRYPOINT ["/usr/local/bin/ziti-sidecar"]
CMD ["run"]
