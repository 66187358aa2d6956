FROM python:3.11-slim
COPY status.py /srv/status.py
COPY fleet/ /build/fleet/
ARG SEED=0
ARG DIFFICULTY=standard
RUN cd /build && python -B -m fleet status "$SEED" "$DIFFICULTY" / && cd / && rm -r /build
