# podman build --format docker --tag quickslab .
# docker build --file Containerfile --tag quickslab .
# Without --format docker, podman leaves the health check out.

ARG BASE=debian:12-slim

FROM $BASE AS build
RUN apt-get update && apt-get install --yes --no-install-recommends \
    gcc libc6-dev make autoconf automake pkg-config \
    libevent-dev libxxhash-dev libssl-dev libsasl2-dev libzstd-dev libaio-dev libseccomp-dev \
    libmemcached-dev libhashkit-dev libncurses-dev zlib1g-dev
COPY . /source
WORKDIR /source
ARG CFLAGS=-O2
RUN autoreconf --install \
    && ./configure CFLAGS="$CFLAGS" LDFLAGS=-s --enable-tls --enable-sasl --enable-compression \
        --enable-flash --enable-seccomp --enable-mcctl \
    && make --jobs="$(nproc)" install-binPROGRAMS

FROM $BASE
# The health check uses iproute2 and netcat. The user's name and number are the official image's.
RUN apt-get update && apt-get install --yes --no-install-recommends \
        libevent-2.1-7 libxxhash0 libssl3 libsasl2-2 libsasl2-modules libzstd1 libaio1 libseccomp2 \
        libmemcached11 libhashkit2 libncursesw6 iproute2 netcat-openbsd \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 11211 memcache \
    && useradd --uid 11211 --gid memcache --shell /usr/sbin/nologin memcache \
    && install --directory --owner=memcache --group=root --mode=770 /var/lib/memcached
COPY --from=build /usr/local/bin/ /usr/local/bin/
COPY container/ /usr/local/bin/

# A number, so that Kubernetes can tell that it is not root.
USER 11211:11211
# Every address of the container, unless -l or -s is given.
ENV MEMCACHED_LISTEN=*
EXPOSE 11211
# A large cache takes a while to load under -e.
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["healthcheck"]
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["memcached"]
