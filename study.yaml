# This checkout is itself a study, of the demo's synthetic cohort, so that `mlflow run .` has something to retrain.
format_version: 1
name: slideops

# The lab's own files. Each retrain takes in what is new, and never changes them.
slides: lab/slides
labels:
  path: lab/labels.csv
annotations: lab/annotations

# From least to most severe. Leave this empty if they have no such order, as subtypes have none.
classes:
- normal
- barretts
- dysplasia
- adenocarcinoma

# What `slideops retrain` trains.
recipe: default
synthetic_slides: 110

# Where `mlflow run .` keeps its runs by default, so that it and `slideops` share one registry.
services:
  mlflow: sqlite:///mlflow.db
