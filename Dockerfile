# docker build --build-arg VERSION="$(git describe --tags --always)" --tag ferry:local .

FROM --platform=$BUILDPLATFORM golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$VERSION" -o bin/ferry ./cmd/node

# Not scratch, since start-up scripts want a shell.
FROM alpine:3.22
# A new volume takes its owner from the folder that it is mounted on.
RUN addgroup -S -g 10001 ferry \
 && adduser -S -H -u 10001 -G ferry -h /var/lib/ferry ferry \
 && mkdir -m 700 /var/lib/ferry /etc/ferry \
 && chown ferry:ferry /var/lib/ferry /etc/ferry
COPY --from=build /src/bin/ferry /usr/local/bin/ferry
USER 10001:10001

# With these addresses a node refuses to start unless it is secured, or given --insecure.
ENV FERRY_DATA=/var/lib/ferry/data
ENV FERRY_LISTEN=0.0.0.0:8081
ENV FERRY_PEER_LISTEN=0.0.0.0:8082
ENV FERRY_HTTP_LISTEN=0.0.0.0:8083
EXPOSE 8081 8082 8083
VOLUME /var/lib/ferry
ENTRYPOINT ["ferry"]
CMD ["serve"]
