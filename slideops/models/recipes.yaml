# Each recipe is a method, its features, its fixed `params` and the grids that are searched over them.
# `quick` holds what `compare --quick` changes, and `with_one_encoder` what changes when a study names its own encoder.
# `with_strong_encoder` is what changes when it sets `strong_encoder`, whose view is added with the size `strong`.
# Only a recipe that has `with_imported_features` can learn from features that a lab brings.
# docs/reference/methods.md gives the reasons.

default:
  description: Grid attention and plain pooling on frozen features at three scales, searched and joined
  method: attention
  features: &views
    stain_normalisation: true
    views:
      - cell_um: 112
        encoder: mobilenetv3_small_100.lamb_in1k
        pooling: {blocks: [3, 4, 5], correlated: 24}
      - cell_um: 224
        encoder: mobilenetv3_small_100.lamb_in1k
        pooling: {blocks: [3, 4, 5], correlated: 24, mirrored: true}
      - cell_um: 448
        encoder: {name: vit_small_patch14_dinov2.lvd142m, options: {img_size: 224}}
        pooling: {blocks: [4, 6, 8], correlated: 48}
  params: {final_fit: true}
  search:
    - {cell_um: [112, 224, 448], heads: [0], smoothing: [0], l2: [0.03], whitening: [1], learning_rate: [0.003]}
    - {cell_um: [112, 224, 448], heads: [0], smoothing: [0], l2: [0.3], learning_rate: [0.003]}
    - {cell_um: [112, 224], heads: [1, 4], kernel: [1, 3], l2: [0.1], whitening: [1]}
    - {cell_um: [224], heads: [16], l2: [0.1], whitening: [1]}
    - {cell_um: [448], heads: [1], l2: [0.03, 0.3], whitening: [1], smoothing: [0]}
  committee: 6
  with_one_encoder:
    features: &one_encoder {views: [], stages: true}
    search:
      - {cell_um: [112, 224], heads: [0], smoothing: [0], l2: [0.03, 0.3], learning_rate: [0.003]}
      - {cell_um: [112, 224], heads: [1, 4], kernel: [1, 3], l2: [0.03, 0.3]}
      - {cell_um: [112, 224], heads: [16], l2: [0.1]}
  with_strong_encoder:
    description: Grid attention and plain pooling on a strong encoder's features of the grid cells that a light one chose
    features:
      stain_normalisation: false  # foundation models are trained without it
      views:
        - &light
          cell_um: 112
          encoder: {name: mobilenetv3_small_100.lamb_in1k, px: 112}
          pooling: {blocks: [2, 3, 4], correlated: 24}
        - {<<: *light, cell_um: 224}
    params: {cell_um: strong, heads: 1, l2: 0.1, whitening: 1}
    search:
      - {cell_um: [strong, 112, 224], heads: [0], smoothing: [0], l2: [0.03, 0.3], learning_rate: [0.003]}
      - {cell_um: [strong], heads: [1, 4], l2: [0.01, 0.1], smoothing: [0, 0.5]}
      - {cell_um: [112, 224], heads: [1, 4]}
  with_imported_features:
    description: Grid attention and plain pooling on the lab's own features, searched and joined
    features: &imported {views: [], stain_normalisation: false}
    search:
      - {heads: [0], smoothing: [0], l2: [0.03], whitening: [1], learning_rate: [0.003]}
      - {heads: [0], smoothing: [0], l2: [0.3], learning_rate: [0.003]}
      - {heads: [1, 4], l2: [0.1], whitening: [1]}
      - {heads: [1, 4], whitening: [0], learning_rate: [0.005]}
      - heads: [1]
        hidden: [128]
        dropout: [0.3]
        l2: [0.003, 0.01]
        learning_rate: [0.003]
        smoothing: [0]
        whitening: [0]

pooling:
  description: The mean of the frozen features, and logistic regression
  method: attention
  features: *views
  params: {heads: 0, smoothing: 0, whitening: 1, learning_rate: 0.003, final_fit: true}
  search: {cell_um: [112, 224, 448], l2: [0.03, 0.3]}
  committee: 3
  with_one_encoder:
    features: *one_encoder
    params: {whitening: 0.5}
    search: {cell_um: [112, 224], l2: [0.03, 0.3]}
  with_imported_features:
    features: *imported
    params: {whitening: 0.5}
    search: {l2: [0.003, 0.03, 0.3]}

# The usual heads have the default's features and trainer, so that `compare` shows what the head alone is worth.
abmil: &usual_head
  description: Gated attention (ABMIL) on frozen features
  method: attention
  features: *views
  params: {head: abmil, learning_rate: 0.002, final_fit: true}
  search: {cell_um: [112, 224, 448], l2: [0.003, 0.02]}
  committee: 3
  with_one_encoder:
    features: *one_encoder
    search: {cell_um: [112, 224], l2: [0.003, 0.02]}
  with_imported_features:
    features: *imported
    search: {l2: [0.0005, 0.003, 0.02]}
  quick:
    params: {steps: 48, epochs: 2, hidden: 32}

clam:
  <<: *usual_head
  description: CLAM with a single branch, on frozen features
  params: {head: clam, learning_rate: 0.002, final_fit: true}
  with_imported_features:
    features: *imported
    search: {l2: [0.003, 0.02], subtyping: [false, true]}

transmil:
  <<: *usual_head
  description: TransMIL on frozen features
  params: {head: transmil, learning_rate: 0.0005, final_fit: true}
  with_imported_features:
    features: *imported
    search: {l2: [0.003, 0.02]}

# The methods below store no features. Their cells say where the tissue is, and two sizes let them tell a wrong scale.
grid-attention:
  description: Grid attention as published, training a pre-activation ResNet-18
  method: grid
  features:
    <<: &shared {cell_um: [112, 224]}
    encoder: {name: resnetv2_18.ra4_e3600_r224_in1k}
  quick:
    description: Grid attention, briefly training resnet18.tv_in1k in place of the published pre-activation ResNet-18
    features: &small {encoder: resnet18.tv_in1k}
    params: {epochs: 2, decay: 0.5, heads: 8, batch: 4}

sliding-window:
  description: A ResNet trained on the annotated boxes; the slide takes the most severe class that it is sure of
  method: window
  features: *shared
  quick:
    params: {epochs: 3, decay: 0.5, crops: 4, overlap: 0}

eoe-whole-1000:
  description: A ResNet trained on the whole image, scaled to 1000 px
  method: whole
  features: &large {<<: *shared, encoder: {name: resnet50.tv_in1k}}
  params: {px: 1000, batch: 8}
  quick:
    description: A ResNet-18 briefly trained on the whole image, scaled to 448 px in place of 1000
    features: *small
    params: {px: 448, epochs: 2, decay: 0.5}

eoe-whole-224:
  description: A ResNet trained on the whole image, scaled to 224 px
  method: whole
  features: *large
  params: {batch: 8}
  quick:
    features: *small
    params: {epochs: 4, decay: 0.7}

eoe-patch-448:
  description: A ResNet trained on patches of 224 µm (448 px at 20×), scaled to 224 px
  method: patches
  features: *large
  params: {side_um: 224}
  quick: &few_patches
    features: *small
    params: {epochs: 3, decay: 0.5, patches: 2}

eoe-patch-224:
  description: A ResNet trained on patches of 112 µm (224 px at 20×)
  method: patches
  features: *large
  quick: *few_patches

texture-lda:
  description: Twenty texture features, and linear discriminant analysis
  method: texture
  features: *shared
  params: {classifier: lda}
  quick:
    params: {cells: 100}

texture-logistic:
  description: Twenty texture features, and logistic regression
  method: texture
  features: *shared
  search: {c: [0.1, 10]}
  quick: &unsearched
    params: {cells: 100}
    search: []

texture-svm:
  description: Twenty texture features, and a linear support vector machine
  method: texture
  features: *shared
  params: {classifier: svm}
  search: {c: [0.1, 10]}
  quick: *unsearched

majority:
  description: Always the commonest class, or the usual value
  method: majority
  with_imported_features: {}
  features: *shared

mean-colour:
  description: The tissue's mean colour alone
  method: colour
  features: *shared

site:
  description: The site alone
  method: site
  with_imported_features: {}
  features: *shared
