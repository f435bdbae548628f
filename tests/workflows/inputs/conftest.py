from support.experiments import store  # noqa: F401
