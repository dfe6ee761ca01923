# The gateway on port 8888, and JupyterLab on 8889 with its kernels in the gateway.
#   export CELLGATE_TOKEN=$(openssl rand -hex 24)
#   docker compose -f docker/compose.yaml up --build
name: cellgate

services:
  gateway:
    image: cellgate
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      CELLGATE_TOKEN: ${CELLGATE_TOKEN:?choose a token}
    ports:
      - 127.0.0.1:8888:8888
    volumes:
      - data:/var/lib/cellgate
    restart: unless-stopped
    # Time to hibernate every session.
    stop_grace_period: 15m
    # docs/install.md says what each of the rest is for.
    cgroup: private
    cap_drop: [ALL]
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, MKNOD, SETGID, SETUID, SYS_ADMIN, SYS_CHROOT]
    devices:
      - /dev/loop-control
    device_cgroup_rules:
      - b 7:* rwm
    security_opt:
      - no-new-privileges
      - apparmor=unconfined
      - seccomp=unconfined

  lab:
    image: cellgate-lab
    build:
      context: ..
      dockerfile: docker/Dockerfile.lab
    environment:
      JUPYTER_GATEWAY_URL: http://gateway:8888
      JUPYTER_GATEWAY_AUTH_TOKEN: ${CELLGATE_TOKEN:?choose a token}
      JUPYTER_TOKEN: ${CELLGATE_TOKEN:?choose a token}
    ports:
      - 127.0.0.1:8889:8889
    volumes:
      - notebooks:/notebooks
    depends_on: [gateway]
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges

volumes:
  data:
  notebooks:
