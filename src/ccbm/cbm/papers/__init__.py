"""CC-CBM, LF-CBM and LG-CBM, and their solvers."""
