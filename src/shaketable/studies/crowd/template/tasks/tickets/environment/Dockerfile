FROM python:3.11-slim
COPY --chmod=755 progress.py /usr/local/bin/progress
WORKDIR /app
ARG DIFFICULTY=40
ARG SEED=0
COPY generate.py /tmp/
RUN python3 -B /tmp/generate.py "$SEED" "$DIFFICULTY" / && rm /tmp/generate.py
