# Each recipe is a method, its features, its fixed `params` and the grids that are searched over them.
# `quick` holds what `compare --quick` changes. docs/methods.md gives the reasons.

default:
  description: Grid attention and plain pooling on frozen features, searched and joined
  method: attention
  features: {stages: true, stain_normalisation: true}
  search:
    - {cell_um: [112, 224], heads: [0], smoothing: [0], l2: [0.03, 0.3], learning_rate: [0.003]}
    - {cell_um: [112, 224], heads: [1, 4], kernel: [1, 3], l2: [0.03, 0.3]}
    - {cell_um: [112, 224], heads: [16], l2: [0.1]}
  committee: 4

pooling:
  description: The mean of the frozen features, and logistic regression
  method: attention
  features: {stages: true, stain_normalisation: true}
  params: {heads: 0, smoothing: 0, learning_rate: 0.003}
  search: {cell_um: [112, 224], l2: [0.03, 0.3]}
