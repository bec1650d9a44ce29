"""What the commands do to a project: about one module a command, beside the steps that they share."""
