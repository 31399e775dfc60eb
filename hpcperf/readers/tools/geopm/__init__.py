"""GEOPM's reports and traces."""
