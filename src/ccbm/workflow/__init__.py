"""What the commands do to a project. Each module joins the store to the packages that do the work."""
