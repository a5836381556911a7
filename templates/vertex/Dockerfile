# The trainer, without Beam or tf.Transform. Build it from the repository's root.
# It is for NVIDIA GPUs, unless you pass --target cpu or --target tpu.
FROM python:3.13-slim AS base
WORKDIR /opt/recordmill
COPY constraints.txt templates/vertex/requirements.txt ./
COPY recordmill_core recordmill_core
COPY trainer trainer

FROM base AS cpu
RUN pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt keras-hub tensorflow==2.21.0
ENTRYPOINT ["python", "-m", "trainer.task"]

FROM base AS tpu
# tensorflow-tpu asks for libtpu~=0.0.14, which would let pip take a much later one. The two must match.
# There is no KerasHub here, since its TensorFlow Text would install the plain TensorFlow over this one.
RUN pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt tensorflow-tpu==2.20.0 libtpu==0.0.14
ENV NEXT_PLUGGABLE_DEVICE_USE_C_API=true
ENV TF_PLUGGABLE_DEVICE_LIBRARY_PATH=/usr/local/lib/python3.13/site-packages/libtpu/libtpu.so
ENTRYPOINT ["python", "-m", "trainer.task", "--device=tpu"]

FROM base AS gpu
RUN pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt keras-hub "tensorflow[and-cuda]==2.21.0"
# Vertex AI mounts the driver at /usr/local/nvidia. TensorFlow finds its other CUDA packages by itself, but not cuSOLVER.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/lib/python3.13/site-packages/nvidia/cusolver/lib
ENV PATH=$PATH:/usr/local/nvidia/bin
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["python", "-m", "trainer.task", "--device=gpu"]
