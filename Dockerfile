# This file has not been tested with a Docker engine. It runs the same static build as the README.
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /ebb ./cmd/ebb

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /ebb /ebb
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/ebb"]
CMD ["serve", "model=/mnt/models", "--addr", ":8080"]
