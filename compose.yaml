# A group of two nodes; see docs/containers.md.
x-node: &node
  image: pg_retain:18
  command: [-c, wal_level=logical, -c, track_commit_timestamp=on, -c, shared_preload_libraries=pg_retain]
  environment:
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the user postgres}
    POSTGRES_DB: app
  shm_size: 256m

services:
  east:
    <<: *node
    ports: ["127.0.0.1:${EAST_PORT:-5441}:5432"]
    volumes: ["east:/var/lib/postgresql"]

  west:
    <<: *node
    ports: ["127.0.0.1:${WEST_PORT:-5442}:5432"]
    volumes: ["west:/var/lib/postgresql"]

  # Joins the two, and exits.  It leaves a group that works as it is.
  group:
    image: pg_retain:18
    depends_on: [east, west]
    environment:
      PGUSER: postgres
      PGPASSWORD: ${POSTGRES_PASSWORD}
    command:
      - sh
      - -ec
      - |
        until pg_isready --quiet --host=east && pg_isready --quiet --host=west; do sleep 1; done
        pg_retain init 'host=east dbname=app' --name=east
        pg_retain join 'host=west dbname=app' --via='host=east dbname=app' --name=west

volumes:
  east:
  west:
