"""A cohort is a study's slides with their labels and split. `study.py` opens one, and `assemble.py` reads the lab's."""
