"""What a campaign found, as it is stored, and the verdict that follows from it."""
