"""Bokeh figures that are built once and then given new data, which is what keeps a zoom quick."""
