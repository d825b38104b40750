# docker build --platform=linux/amd64 --build-arg ACCELERATOR=tpu --tag IMAGE .
FROM python:3.14-slim-trixie

RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/fashion-its
COPY . .

# tpu or cuda. JAX's wheels bring libtpu or the CUDA libraries; a GPU's driver comes from the host.
ARG ACCELERATOR=tpu
# pip only warns of an unknown extra, which would leave a pod training on its CPUs.
RUN case "$ACCELERATOR" in tpu|cuda) ;; *) echo "ACCELERATOR must be tpu or cuda" >&2; exit 2 ;; esac \
    && pip install --no-cache-dir --constraint requirements.lock ".[$ACCELERATOR]"

ENV HF_HUB_CACHE=/opt/weights PYTHONUNBUFFERED=1
# Set to 1 for hosts with no network: the image then holds the pretrained weights.
ARG OFFLINE=0
RUN if [ "$OFFLINE" = 1 ]; then JAX_PLATFORMS=cpu fashion-its stage --out="$HF_HUB_CACHE"; fi
ENV HF_HUB_OFFLINE=$OFFLINE

# As process 1, Python would not get a SIGTERM that arrives before its handler is set.
ENTRYPOINT ["tini", "--", "fashion-its"]
CMD ["--help"]
