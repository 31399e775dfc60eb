"""Attribution by a fit of each context's power to a meter. docs/attribution.md gives the method."""
