# One TPU v5e host. IMAGE must be built with TensorFlow's TPU build; see the Dockerfile.
baseOutputDirectory:
  outputUriPrefix: gs://BUCKET/run
workerPoolSpecs:
  - replicaCount: 1
    machineSpec: {machineType: ct5lp-hightpu-4t, tpuTopology: 2x2}
    containerSpec:
      imageUri: IMAGE
      args: ["gs://BUCKET/data", "--strategy=tpu", "--precision=mixed_bfloat16"]
      env:
        - {name: NEXT_PLUGGABLE_DEVICE_USE_C_API, value: "true"}
        - {name: TF_PLUGGABLE_DEVICE_LIBRARY_PATH, value: /usr/local/lib/python3.11/site-packages/libtpu/libtpu.so}
