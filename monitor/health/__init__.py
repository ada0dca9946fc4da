"""The conditions under which the figures of a project cannot be trusted."""
