# A chief and three more workers. Vertex AI sets TF_CONFIG, and only the chief writes.
baseOutputDirectory:
  outputUriPrefix: gs://BUCKET/run
scheduling:
  restartJobOnWorkerRestart: true  # The workers step together, so one cannot rejoin the others.
workerPoolSpecs:
  - &chief
    replicaCount: 1
    machineSpec: {machineType: g2-standard-16, acceleratorType: NVIDIA_L4, acceleratorCount: 1}
    containerSpec:
      imageUri: IMAGE
      args: ["gs://BUCKET/data", "--strategy=multi-worker"]
  - <<: *chief
    replicaCount: 3
