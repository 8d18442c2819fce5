"""Scripts that reproduce the accuracy and calibration figures that no experiment reports."""
