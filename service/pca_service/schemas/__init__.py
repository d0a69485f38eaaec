"""What requests may say and what replies hold."""
