# Each of these is built, fed and pooled as its authors' own loading code does. `named.py` says what the keys mean.
# Sizes are those of the network that is built, and `gmacs` is its work on one cell.

uni:
  repository: MahmoodLab/UNI
  terms: CC BY-NC-ND 4.0
  gated: true
  architecture: vit_large_patch16_224
  options: {init_values: 1.0e-5}
  <<: &imagenet {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  million_parameters: 303
  gmacs: 61.6

uni2-h:
  repository: MahmoodLab/UNI2-h
  terms: CC BY-NC-ND 4.0
  gated: true
  architecture: vit_giant_patch14_224
  options:
    <<: &swiglu {init_values: 1.0e-5, mlp_layer: SwiGLUPacked, act_layer: SiLU}
    depth: 24
    num_heads: 24
    embed_dim: 1536
    mlp_ratio: 5.33334
    no_embed_class: true
    reg_tokens: 8
  <<: *imagenet
  million_parameters: 681
  gmacs: 185.5

virchow2:
  repository: paige-ai/Virchow2
  terms: CC BY-NC-ND 4.0
  gated: true
  architecture: vit_huge_patch14_224
  options: {<<: *swiglu, mlp_ratio: 5.3375, reg_tokens: 4, global_pool: ""}
  <<: *imagenet
  million_parameters: 631
  gmacs: 170.1

h-optimus-0:
  repository: bioptimus/H-optimus-0
  terms: Apache-2.0
  gated: true
  architecture: vit_giant_patch14_reg4_dinov2
  <<: &bioptimus {mean: [0.707223, 0.578729, 0.703617], std: [0.211883, 0.230117, 0.177517]}
  million_parameters: 1135
  gmacs: 304.2

h0-mini:
  repository: bioptimus/H0-mini
  terms: CC BY-NC-ND 4.0
  gated: true
  architecture: vit_base_patch14_reg4_dinov2
  options: {<<: *swiglu, mlp_ratio: 5.33334, global_pool: token}
  <<: *bioptimus
  million_parameters: 86
  gmacs: 23.5

prov-gigapath:
  repository: prov-gigapath/prov-gigapath
  terms: Apache-2.0, for research only
  gated: true
  architecture: vit_giant_patch14_dinov2
  options: {patch_size: 16}
  cell_um: 128
  px: 256
  crop_px: 224
  <<: *imagenet
  million_parameters: 1135
  gmacs: 228.1

midnight:
  repository: kaiko-ai/midnight
  terms: MIT
  library: transformers
  options: {global_pool: ""}
  <<: &halves {mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}
  million_parameters: 1136
  gmacs: 299.4

phikon:
  repository: owkin/phikon
  terms: Owkin's non-commercial licence
  library: transformers
  <<: *imagenet
  million_parameters: 86
  gmacs: 17.6

phikon-v2:
  repository: owkin/phikon-v2
  terms: Owkin's non-commercial licence
  library: transformers
  <<: *imagenet
  million_parameters: 303
  gmacs: 61.6

# Kaiko and Lunit publish on GitHub, so these come from a third party's copies on the hub, without their statistics.
kaiko-vits16:
  repository: 1aurent/vit_small_patch16_224.kaiko_ai_towards_large_pathology_fms
  architecture: vit_small_patch16_224
  <<: &kaiko {<<: *halves, terms: Kaiko's non-commercial licence}
  million_parameters: 22
  gmacs: 4.6

kaiko-vits8:
  repository: 1aurent/vit_small_patch8_224.kaiko_ai_towards_large_pathology_fms
  architecture: vit_small_patch8_224
  <<: *kaiko
  million_parameters: 22
  gmacs: 22.4

kaiko-vitb16:
  repository: 1aurent/vit_base_patch16_224.kaiko_ai_towards_large_pathology_fms
  architecture: vit_base_patch16_224
  <<: *kaiko
  million_parameters: 86
  gmacs: 17.6

kaiko-vitb8:
  repository: 1aurent/vit_base_patch8_224.kaiko_ai_towards_large_pathology_fms
  architecture: vit_base_patch8_224
  <<: *kaiko
  million_parameters: 86
  gmacs: 78.1

kaiko-vitl14:
  repository: 1aurent/vit_large_patch14_reg4_dinov2.kaiko_ai_towards_large_pathology_fms
  architecture: vit_large_patch14_reg4_dinov2
  <<: *kaiko
  million_parameters: 303
  gmacs: 82.3

lunit-vits16:
  repository: 1aurent/vit_small_patch16_224.lunit_dino
  architecture: vit_small_patch16_224
  <<: &lunit
    terms: Lunit's non-commercial licence
    mean: [0.70322989, 0.53606487, 0.66096631]
    std: [0.21716536, 0.26081574, 0.20723464]
  million_parameters: 22
  gmacs: 4.6

lunit-vits8:
  repository: 1aurent/vit_small_patch8_224.lunit_dino
  architecture: vit_small_patch8_224
  <<: *lunit
  million_parameters: 22
  gmacs: 22.4

# It learnt from ordinary photographs, and is here as a small one that anyone may fetch.
dinov2-small:
  repository: timm/vit_small_patch14_dinov2.lvd142m
  terms: Apache-2.0
  architecture: vit_small_patch14_dinov2
  <<: *imagenet
  million_parameters: 22
  gmacs: 6.1
