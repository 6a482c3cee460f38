"""What log events and the spans of coding agents share: how they are read, how they wait, and how they count once."""
