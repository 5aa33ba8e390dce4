"""Following a job from outside."""
