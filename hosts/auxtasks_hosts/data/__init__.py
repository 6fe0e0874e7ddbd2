"""What an algorithm learns from: stored steps, and the schedule on which they are drawn."""
