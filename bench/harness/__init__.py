"""The machinery behind measure.sh.  What is measured is declared in ../scenarios."""
