"""Each sign's weights over the last 4, 10 and 24 calls. `python -m fitting` writes this file.

docs/detection.md credits the public runs that they were fitted on.
"""

WEIGHTS: dict[str, tuple[float, ...]] = {
    "same_error": (0.75, 0.71, 0.4),
    "retry": (0.16, 0.01, 0.0),
    "error_returns": (0.56, 0.46, 0.71),
    "nothing_found": (0.87, 0.74, 0.3),
    "failed": (0.07, 0.19, 1.0),
    "same_write": (0.8, 0.4, 0.42),
    "same_call": (1.12, 0.0, 0.24),
    "recheck": (0.0, 0.34, 0.18),
    "reworded_task": (1.68, 0.0, 0.0),
    "old_result": (0.04, 1.34, 0.0),
    "idle_talk": (0.59, 0.39, 0.49),
    "same_words": (0.03, 0.11, 0.07),
    "same_words_in_trouble": (0.34, 0.32, 0.25),
    "same_sizes": (0.44, 0.5, 0.13),
    "same_output": (0.45, 0.52, 0.0),
    "same_result_size": (0.0, 0.0, 0.94),
}
