"""The report: sources give a list of runs, and one pure function sums it up."""
