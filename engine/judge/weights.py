"""Each sign's weights over the last 4, 10 and 24 calls. `python -m fitting` writes this file.

docs/detection.md credits the public runs that they were fitted on.
"""

WEIGHTS: dict[str, tuple[float, ...]] = {
    "same_error": (0.72, 0.74, 0.41),
    "retry": (0.16, 0.02, 0.01),
    "error_returns": (0.55, 0.46, 0.72),
    "nothing_found": (0.86, 0.75, 0.31),
    "failed": (0.07, 0.19, 1.0),
    "same_write": (0.8, 0.41, 0.42),
    "same_call": (1.16, 0.0, 0.0),
    "recheck": (0.0, 0.34, 0.19),
    "reworded_task": (1.68, 0.0, 0.0),
    "old_result": (0.05, 1.33, 0.0),
    "idle_talk": (0.58, 0.39, 0.49),
    "same_words": (0.03, 0.13, 0.07),
    "same_words_in_trouble": (0.34, 0.32, 0.24),
    "same_sizes": (0.49, 0.45, 0.23),
    "same_output": (0.46, 0.59, 0.11),
    "same_result_size": (0.0, 0.02, 0.42),
}
