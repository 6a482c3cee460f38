"""Whether an agent is stuck: each call is compared with what came before, graded by signs, and summed into a score."""
