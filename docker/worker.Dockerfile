# Any Debian or Ubuntu image whose python3 is 3.11 or later.
ARG BASE=debian:bookworm-slim
FROM ${BASE} AS common

# Mesa has the Vulkan drivers for AMD, Intel and the CPU. PoCL, for OpenCL, comes with opgauge.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates python3-venv gcc libc6-dev \
        glslang-tools spirv-tools libvulkan1 mesa-vulkan-drivers vulkan-validationlayers oclgrind \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=lab
RUN --mount=target=/source,rw python3 -m venv /opt/opgauge \
    && /opt/opgauge/bin/pip install --no-cache-dir "/source[${EXTRAS}]" \
    && useradd --create-home opgauge
ENV PATH=/opt/opgauge/bin:${PATH}
ENTRYPOINT ["opgauge"]
CMD ["worker"]

FROM common AS nvidia
# The container toolkit mounts the driver, but neither its OpenCL entry nor what its Vulkan needs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libegl1 libxext6 \
    && rm -rf /var/lib/apt/lists/* \
    && mkdir -p /etc/OpenCL/vendors \
    && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics
USER opgauge

FROM common
USER opgauge
