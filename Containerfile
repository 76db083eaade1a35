# An image that is used like the official one of PostgreSQL 18; see docs/containers.md.
ARG BASE=debian:bookworm-slim

FROM $BASE AS build
RUN apt-get update && apt-get install --yes --no-install-recommends make ca-certificates curl tzdata
COPY scripts/deps scripts/unprivileged /src/scripts/
COPY scripts/lib /src/scripts/lib
RUN /src/scripts/deps build features deb
COPY . /src
ENV LANG=C.UTF-8
ARG PG_SOURCE
ARG SERIES
ARG MESON_OPTIONS
RUN make -C /src deb

FROM $BASE
COPY --from=build /src/build/*.deb /tmp/
# The official image has this user ID too, so that volumes can change hands.
RUN groupadd --system --gid=999 postgres && \
    useradd --system --gid=postgres --uid=999 --home-dir=/var/lib/postgresql --shell=/bin/bash postgres && \
    apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        /tmp/*.deb libnss-wrapper locales xz-utils zstd && \
    rm -rf /tmp/*.deb /var/lib/apt/lists/* && \
    localedef --inputfile=en_US --charmap=UTF-8 en_US.UTF-8 && \
    install --directory --owner=postgres --group=postgres --mode=1777 /var/lib/postgresql /var/run/postgresql && \
    mkdir /docker-entrypoint-initdb.d
COPY packaging/container/docker-entrypoint.sh /usr/local/bin/

ENV PATH=/opt/pg_retain/18/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LANG=en_US.utf8 \
    PG_MAJOR=18 \
    PGDATA=/var/lib/postgresql/18/docker
VOLUME /var/lib/postgresql
EXPOSE 5432
STOPSIGNAL SIGINT
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["postgres"]
