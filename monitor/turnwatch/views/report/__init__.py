"""Makes the report: its sources give a list of runs, and one pure function sums them up."""
