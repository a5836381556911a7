# One TPU v5e host. IMAGE must be built with --target tpu.
baseOutputDirectory:
  outputUriPrefix: gs://BUCKET/run
workerPoolSpecs:
  - replicaCount: 1
    machineSpec: {machineType: ct5lp-hightpu-4t, tpuTopology: 2x2}
    containerSpec:
      imageUri: IMAGE
      args: ["gs://BUCKET/data", "--strategy=tpu", "--precision=mixed_bfloat16"]
