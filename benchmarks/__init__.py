"""`make bench` runs these. docs/performance.md gives the method and the figures."""
