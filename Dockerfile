# Three images, each one static binary and nothing else:
#
#   docker build --platform linux/amd64 --target engine -t REGISTRY/topics-engine:0.2.0 .     (and operator, sidecar)
#
# To use binaries built elsewhere, add --build-context binaries=DIRECTORY.

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN scripts/build /out

FROM scratch AS binaries
COPY --from=build /out/ /

FROM scratch AS engine
COPY --from=binaries /topics-engine /topics-engine
COPY --from=binaries --chown=65532:65532 /data /data
USER 65532:65532
ENV TOPICS_HOST=:: TOPICS_DATA_DIR=/data
EXPOSE 4000
ENTRYPOINT ["/topics-engine"]

FROM scratch AS operator
COPY --from=binaries /topics-operator /topics-operator
USER 65532:65532
ENTRYPOINT ["/topics-operator"]

FROM scratch AS sidecar
COPY --from=binaries /topics-sidecar /topics-sidecar
USER 65532:65532
ENTRYPOINT ["/topics-sidecar"]
