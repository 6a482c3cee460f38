"""Each sign's weights over the last 4, 10 and 24 calls. `python -m fitting` writes this file.

docs/detection.md credits the public runs that they were fitted on.
"""

WEIGHTS: dict[str, tuple[float, ...]] = {
    "same_error": (0.62, 0.84, 0.31),
    "retry": (0.36, 0.01, 0.0),
    "error_returns": (0.11, 0.65, 0.91),
    "nothing_found": (0.65, 0.71, 0.0),
    "failed": (0.0, 0.2, 1.05),
    "same_write": (1.11, 0.53, 0.55),
    "same_call": (1.15, 0.0, 0.0),
    "recheck": (0.0, 0.46, 0.17),
    "reworded_task": (1.68, 0.0, 0.0),
    "old_result": (0.02, 1.38, 0.0),
    "idle_talk": (0.42, 0.48, 0.43),
    "same_words": (0.02, 0.24, 0.0),
    "same_words_in_trouble": (0.22, 0.45, 0.0),
    "same_sizes": (0.5, 0.45, 0.23),
    "same_output": (0.46, 0.57, 0.11),
    "same_result_size": (0.0, 0.01, 0.39),
}
