# One image for the Flex Template's launcher and for the workers. Build it from the repository's root.
# The SDK's version must be the one in constraints.txt.
FROM apache/beam_python3.13_sdk:2.79.0
COPY --from=gcr.io/dataflow-templates-base/python313-template-launcher-base:latest /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

WORKDIR /opt/recordmill
COPY pyproject.toml setup.py README.md constraints.txt ./
COPY beam_pipeline beam_pipeline
COPY recordmill_core recordmill_core
COPY trainer trainer
COPY recordmill recordmill
RUN pip install --no-cache-dir --constraint constraints.txt ".[pretrained]"
COPY templates/dataflow/launch.py launch/launch.py

ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/recordmill/launch/launch.py
ENTRYPOINT ["/opt/apache/beam/boot"]
