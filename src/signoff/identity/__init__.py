"""Who people are, and which roles they hold."""
