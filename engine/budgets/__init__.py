"""What has been spent of each budget. It is kept apart from conversations and incidents, and outlives them."""
