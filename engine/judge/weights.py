"""Each sign's weights over the last 4, 10 and 24 calls. `python -m fitting` writes this file.

docs/detection.md credits the public runs that they were fitted on.
"""

WEIGHTS: dict[str, tuple[float, ...]] = {
    "same_error": (0.59, 0.89, 0.28),
    "retry": (0.37, 0.03, 0.01),
    "error_returns": (0.2, 0.67, 0.78),
    "nothing_found": (0.64, 0.72, 0.0),
    "failed": (0.0, 0.18, 1.07),
    "same_write": (1.13, 0.54, 0.56),
    "same_call": (1.16, 0.0, 0.0),
    "recheck": (0.0, 0.48, 0.15),
    "reworded_task": (1.68, 0.0, 0.0),
    "old_result": (0.03, 1.37, 0.0),
    "idle_talk": (0.42, 0.45, 0.48),
    "same_words": (0.0, 0.26, 0.0),
    "same_words_in_trouble": (0.14, 0.47, 0.04),
    "same_sizes": (0.5, 0.45, 0.23),
    "same_output": (0.46, 0.57, 0.11),
    "same_result_size": (0.0, 0.01, 0.39),
}
