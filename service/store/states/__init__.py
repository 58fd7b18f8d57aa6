"""The state of each series on each branch. All of it follows from the jobs and their results."""
