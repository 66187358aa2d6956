FROM python:3.11-slim

# Blender's own build, and the library with which the verifier reads GLB files.
RUN pip install --no-cache-dir --no-deps bpy==4.5.18 numpy==1.26.4 trimesh==5.2.5
# Blender links these even when it has no window.
RUN python -c "import bpy" 2>/dev/null || (apt-get update \
    && apt-get install -y --no-install-recommends \
        libgl1 libice6 libsm6 libx11-6 libxext6 libxfixes3 libxi6 libxkbcommon0 libxrender1 \
    && rm -rf /var/lib/apt/lists/*)

COPY blender.py /usr/local/bin/blender
RUN chmod 755 /usr/local/bin/blender
WORKDIR /app
COPY CONTRACT.md .

ARG SEED=0
ARG DIFFICULTY=standard
COPY generator /tmp/generator
RUN cd /tmp && python -B -m generator.generate "$SEED" "$DIFFICULTY" && rm -r generator
