# Any Debian or Ubuntu image whose python3 is 3.11 or later.
ARG BASE=debian:bookworm-slim
FROM ${BASE} AS common

# Mesa has the Vulkan drivers for AMD, Intel and the CPU. PoCL, for OpenCL, comes with opgauge.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates python3-venv gcc libc6-dev libseccomp2 \
        glslang-tools spirv-tools libvulkan1 mesa-vulkan-drivers vulkan-validationlayers oclgrind \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=lab
RUN --mount=target=/source,rw python3 -m venv /opt/opgauge \
    && /opt/opgauge/bin/pip install --no-cache-dir "/source[${EXTRAS}]" \
    && useradd --create-home opgauge \
    && install --directory --mode 1777 /tmp/opgauge-locks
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

FROM common AS dri
# OpenCL: Mesa's for Mali and Adreno, and Intel's own for its GPUs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends mesa-opencl-icd \
        $([ "$(dpkg --print-architecture)" = amd64 ] && echo intel-opencl-icd) \
    && rm -rf /var/lib/apt/lists/*
ENV RUSTICL_ENABLE=panfrost,freedreno
USER opgauge

FROM common
USER opgauge
