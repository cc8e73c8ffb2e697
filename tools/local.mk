# mcctl.
