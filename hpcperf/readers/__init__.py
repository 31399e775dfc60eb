"""One module a format. Each fills a `Part` with the shapes of the model."""
