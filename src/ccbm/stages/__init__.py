"""The steps of a project's workflow. Each joins the store to the packages that do the work."""
