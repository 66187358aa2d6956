"""What the tests share: tasks, experiment files, a model server and the command line."""
