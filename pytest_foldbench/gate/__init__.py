"""The gate: comparing a result with its baseline and thresholds, explaining the change, and deciding the status."""
