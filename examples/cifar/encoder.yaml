# Some of CIFAR-10 (Krizhevsky, Nair and Hinton): for each split, a folder of JPEG files for each class.
source:
  path: {train: train, test: test}
keep: [file]
features:
  content: {kind: image, encoder: "hf://timm/resnet18.a1_in1k"}
labels:
  folder: category
