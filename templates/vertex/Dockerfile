# The trainer, without Beam or tf.Transform. Build it from the repository's root.
# For a TPU: --build-arg TENSORFLOW=tensorflow-tpu==2.20.0. For CPUs alone: --build-arg TENSORFLOW=tensorflow==2.21.0.
FROM python:3.11-slim
ARG TENSORFLOW=tensorflow[and-cuda]==2.21.0

WORKDIR /opt/recordmill
COPY constraints.txt templates/vertex/requirements.txt ./
RUN pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt "$TENSORFLOW"
COPY recordmill_core recordmill_core
COPY trainer trainer

ENTRYPOINT ["python", "-m", "trainer.task"]
