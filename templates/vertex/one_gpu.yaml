# gcloud ai custom-jobs create --config. Replace IMAGE and BUCKET; the model goes to gs://BUCKET/run/model.
baseOutputDirectory:
  outputUriPrefix: gs://BUCKET/run
workerPoolSpecs:
  - replicaCount: 1
    machineSpec: {machineType: g2-standard-16, acceleratorType: NVIDIA_L4, acceleratorCount: 1}
    containerSpec:
      imageUri: IMAGE
      args: ["gs://BUCKET/data"]
