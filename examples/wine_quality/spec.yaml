# Wine quality (Cortez et al. 2009, UCI Machine Learning Repository): the white wines.
source: winequality-white.csv
features:
  fixed acidity: number
  volatile acidity: number
  citric acid: number
  residual sugar: number
  chlorides: number
  free sulfur dioxide: number
  total sulfur dioxide: number
  density: number
  pH: number
  sulphates: number
  alcohol: number
labels:
  quality: number
