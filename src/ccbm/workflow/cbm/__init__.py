"""Users' pickled estimators name `ccbm.workflow.cbm.predict.LiveModel`, so that path is a stored format."""
