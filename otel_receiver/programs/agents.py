"""What an agent is called where its program gives it no name."""

MAIN_AGENT = "main"
UNNAMED_SUBAGENT = "subagent"
