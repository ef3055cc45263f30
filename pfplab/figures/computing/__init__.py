"""What the figures' tables are computed with: the study, its data and baselines, the scores and the cache."""
