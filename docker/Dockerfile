# The gateway, with the python3 image inside. From the top of the checkout:
#   docker build -f docker/Dockerfile -t cellgate .
# docs/install.md lists what the container must be granted.
ARG BASE=debian:13-slim

FROM $BASE AS build
COPY docker/setup/packages-build.txt /tmp/
RUN apt-get update \
    && sed -e 's/#.*//' -e 's/|.*//' /tmp/packages-build.txt \
        | xargs apt-get install -y --no-install-recommends dpkg-dev file
WORKDIR /src
COPY CMakeLists.txt LICENSE ./
COPY docker/images docker/images
COPY docker/package docker/package
COPY docs docs
COPY gateway gateway
COPY kernelproto kernelproto
COPY notebooks notebooks
COPY sandbox sandbox
RUN cmake -G Ninja -S . -B /build -DCELLGATE_TESTS=OFF -DCELLGATE_WERROR=OFF \
    && ninja -C /build package
RUN /build/cellgate image build python3 --data-dir /data

FROM $BASE
RUN --mount=type=bind,from=build,source=/build,target=/build \
    apt-get update \
    && apt-get install -y --no-install-recommends /build/cellgate_*.deb curl mount \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
# An empty volume starts as a copy of this, and keeps it: snapshots need the image they came from.
COPY --from=build /data /var/lib/cellgate
COPY docker/entrypoint.sh /usr/local/bin/
VOLUME /var/lib/cellgate
EXPOSE 8888
HEALTHCHECK --interval=10s CMD ["curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:8888/healthz"]
ENTRYPOINT ["entrypoint.sh"]
