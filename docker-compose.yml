# `docker compose up` starts PostgreSQL, the API on 127.0.0.1:8000, a worker and the demo product.
#
# Replicas share nothing but the database. Each API replica takes one port of a range, for your proxy to balance:
#   API_PORTS=8000-8002 docker compose up --scale api=3 --scale worker=2

x-lendscore: &lendscore
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    # A setting with no value here is passed through from the shell or .env, if it is set there.
    LENDSCORE_DATABASE_URL: ${LENDSCORE_DATABASE_URL:-postgresql://lendscore@database:5432/lendscore}
    LENDSCORE_MODELS_DIR:
    LENDSCORE_RETENTION_MONTHS:
    LENDSCORE_MAX_QUEUE:
    LENDSCORE_MAX_CHILD_MEMORY_MB:
    LENDSCORE_DASK_SCHEDULER:
    LENDSCORE_OIDC_ISSUER:
    LENDSCORE_OIDC_CLIENT_ID:
    LENDSCORE_OIDC_CLIENT_SECRET:
    LENDSCORE_OIDC_ROLES:
    LENDSCORE_OIDC_GROUPS_CLAIM:
    LENDSCORE_OIDC_SCOPES:
    LENDSCORE_OIDC_REDIRECT_URI:
    FORWARDED_ALLOW_IPS:
    PGPASSFILE: /var/lib/secrets/pgpass
  volumes:
    - models:/var/lib/lendscore
    - secrets:/var/lib/secrets:ro

x-running: &running
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    demo: {condition: service_completed_successfully}

services:
  # Makes the database's password at the first start. It is in no file of the project and no log.
  secrets:
    <<: *lendscore
    volumes:
      - secrets:/var/lib/secrets
    command:
      - sh
      - -euc
      - |
        umask 077
        cd /var/lib/secrets
        test -s password || python -c 'import secrets; print(secrets.token_hex(32))' > password
        test -s pgpass || sed 's/^/*:*:*:lendscore:/' password > pgpass

  database:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    depends_on:
      secrets: {condition: service_completed_successfully}
    environment:
      POSTGRES_USER: lendscore
      POSTGRES_DB: lendscore
      POSTGRES_PASSWORD_FILE: /var/lib/secrets/password
      # Commits wait while a new log file is filled with zeros, so small files keep the wait short.
      POSTGRES_INITDB_ARGS: --wal-segsize=2
    volumes:
      - database:/var/lib/postgresql/data
      - secrets:/var/lib/secrets:ro
    healthcheck:
      # Over TCP, because the server that runs during the first set-up answers only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, lendscore]
      interval: 2s
      retries: 30

  demo:
    <<: *lendscore
    depends_on:
      database: {condition: service_healthy}
    command:
      - sh
      - -euc
      - |
        lendscore demo --no-serve
        echo 'Make a key with: docker compose exec api lendscore keys create --role admin --name admin'

  api:
    <<: [*lendscore, *running]
    command: [lendscore, serve, --host, 0.0.0.0, --port, "8000", --no-worker]
    ports:
      - 127.0.0.1:${API_PORTS:-8000}:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          import http.client, sys
          api = http.client.HTTPConnection("127.0.0.1", 8000)
          api.request("GET", "/readyz")
          sys.exit(api.getresponse().status != 200)
      interval: 5s
      timeout: 10s
      start_period: 30s

  worker:
    <<: [*lendscore, *running]
    command: [lendscore, worker]
    healthcheck:
      test: [CMD, lendscore, keys, list]  # it can reach the database
      interval: 30s
      timeout: 20s
      start_period: 30s

volumes:
  database:
  models:
  secrets:
