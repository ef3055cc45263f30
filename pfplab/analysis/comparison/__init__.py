"""The pass beside Monte-Carlo sampling: error, calibration and speed."""
